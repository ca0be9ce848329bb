#include "doctor/shell_words.hpp"

#include "core/text.hpp"

namespace fmoe {
namespace {

bool is_name_character(unsigned char c) { return std::isalnum(c) != 0 || c == '_'; }

char take(std::string_view& text) {
  const char first = text.front();
  text.remove_prefix(1);
  return first;
}

std::string_view take(std::string_view& text, size_t count) {
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(taken.size());
  return taken;
}

// `text` follows a dollar sign.
std::string take_expansion(std::string_view& text, const Variables& variables) {
  if (text.starts_with('(')) return "$" + std::string(take(text, std::min(text.find(')'), text.size()) + 1));
  const bool has_braces = text.starts_with('{');
  const size_t length = has_braces ? std::min(text.find('}'), text.size()) + 1
                                   : std::ranges::find_if_not(text, is_name_character) - text.begin();
  const std::string written(take(text, length));
  const std::string inner = has_braces ? written.substr(1, written.size() - 2) : written;
  const size_t fallback = inner.find(":-");
  const std::string name = inner.substr(0, fallback);
  if (!is_variable_name(name)) return "$" + written;
  const auto found = variables.find(name);
  if (found != variables.end() && !found->second.empty()) return found->second;
  return fallback == std::string::npos ? "" : inner.substr(fallback + 2);
}

}  // namespace

bool is_variable_name(std::string_view text) {
  return glob_match("[A-Za-z_]*", text) && std::ranges::all_of(text, is_name_character);
}

std::vector<std::string> take_shell_command(std::string_view& text, const Variables& variables) {
  std::vector<std::string> words(1);
  char quote = 0;
  while (!text.empty()) {
    const char c = take(text);
    std::string& word = words.back();
    if (c == quote || (quote == 0 && (c == '\'' || c == '"'))) {
      quote = c == quote ? '\0' : c;
    } else if (c == '\\' && quote != '\'' && !text.empty()) {
      if (const char escaped = take(text); escaped != '\n') word += escaped;
    } else if (c == '$' && quote != '\'') {
      word += take_expansion(text, variables);
    } else if (quote != 0 || !contains(std::string_view(" \t\r\n;&|()#~"), c) ||
               (!word.empty() && (c == '#' || (c == '~' && word.back() != '=')))) {
      word += c;
    } else if (c == '~') {
      word += variables.contains("HOME") ? variables.at("HOME") : "~";
    } else if (c == '#') {
      take(text, text.find('\n'));
    } else if (c == ' ' || c == '\t' || c == '\r') {
      words.emplace_back();
    } else {
      break;
    }
  }
  std::erase(words, "");
  return words;
}

}  // namespace fmoe
