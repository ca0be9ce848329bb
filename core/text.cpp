#include "core/text.hpp"

#include <fnmatch.h>

#include <cctype>
#include <optional>

namespace fmoe {
namespace {

template <typename Map>
std::string map_bytes(std::string_view text, Map map) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(map(static_cast<unsigned char>(c)));
  return result;
}

// Removes the first character of UTF-8 text. Where that is malformed, removes one byte and returns nothing.
std::optional<char32_t> take_character(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  const size_t more = lead >= 0xF0 ? 3 : (lead >= 0xE0 ? 2 : 1);
  if (lead < 0xC2 || lead > 0xF4 || text.size() < more) return std::nullopt;
  char32_t code = lead & (0x3F >> more);
  for (const char next : text.substr(0, more)) {
    if ((next & 0xC0) != 0x80) return std::nullopt;
    code = code << 6 | (next & 0x3F);
  }
  const bool overlong = code < (more == 3 ? 0x10000U : (more == 2 ? 0x800U : 0x80U));
  if (overlong || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) return std::nullopt;
  text.remove_prefix(more);
  return code;
}

// C0 and C1, the separators and direction overrides, and the two that XML forbids.
bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xFFFE || code == 0xFFFF;
}

}  // namespace

bool glob_match(std::string_view pattern, std::string_view text) {
  const std::string_view literal = pattern.substr(0, pattern.find_first_of("*?[\\"));
  if (!text.starts_with(literal)) return false;
  return fnmatch(std::string(pattern).c_str(), std::string(text).c_str(), 0) == 0;
}

bool matches_any(std::initializer_list<std::string_view> patterns, std::string_view text) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) { return glob_match(pattern, text); });
}

std::string glob_escape(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped.append(contains(std::string_view("*?[\\"), c) ? "\\" : "").push_back(c);
  return escaped;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string result;
  for (size_t i = 0; i < parts.size(); ++i) result.append(i > 0 ? separator : "").append(parts[i]);
  return result;
}

std::string trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return "";
  return std::string(text.substr(first, text.find_last_not_of(kSpace) - first + 1));
}

std::string lower(std::string_view text) {
  return map_bytes(text, [](int c) { return std::tolower(c); });
}

std::string upper(std::string_view text) {
  return map_bytes(text, [](int c) { return std::toupper(c); });
}

std::string shell_quote(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || contains(std::string_view("_-+=,./:@"), c);
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

// Malformed UTF-8 becomes U+FFFD, so that the result is also fit for XML and Prometheus.
std::string one_line(std::string_view text) {
  std::string line;
  while (!text.empty()) {
    const std::string_view from = text;
    const std::optional<char32_t> code = take_character(text);
    line += !code ? "\uFFFD" : (is_control(*code) ? " " : from.substr(0, from.size() - text.size()));
  }
  return trim(line);
}

std::string count_of(size_t count, std::string_view noun) {
  return std::to_string(count).append(" ").append(noun).append(count == 1 ? "" : "s");
}

}  // namespace fmoe
