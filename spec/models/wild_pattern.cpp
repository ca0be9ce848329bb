#include "spec/models/wild_pattern.hpp"

#include <cctype>
#include <cstring>

#include "core/text.hpp"

namespace fmoe::models {
namespace {

// std::regex compiles by recursion, so a huge expression could overflow the stack.
constexpr size_t kLongestExpression = 4096;

std::vector<std::string> glob_fragments(std::string glob) {
  std::ranges::replace(glob, '?', '*');
  return split(glob, '*');
}

// The words before the expression's first group, class or count. With an alternative, none is certain.
std::vector<std::string> expression_fragments(const std::string& expression) {
  if (expression.find('|') != std::string::npos) return {};
  std::string plain = expression.substr(0, expression.find_first_of("([{"));
  for (size_t i = 0; i < plain.size(); ++i) {
    const bool is_word = std::isalpha(static_cast<unsigned char>(expression[i])) != 0 || expression[i] == '_';
    const bool is_optional = std::string_view("?*{").find(expression[i + 1]) != std::string_view::npos;
    if (!is_word || is_optional || (i > 0 && expression[i - 1] == '\\')) plain[i] = ' ';
  }
  return split(plain, ' ');
}

}  // namespace

WildPattern::WildPattern(std::string text, const std::optional<std::string>& expression)
    : m_text(std::move(text)),
      m_fragments(expression ? expression_fragments(*expression) : glob_fragments(m_text)) {
  if (!expression) return;
  if (expression->size() > kLongestExpression) throw std::regex_error(std::regex_constants::error_space);
  m_expression.emplace(*expression, std::regex::nosubs);
}

bool WildPattern::matches_any(const std::vector<std::string>& names, const std::string& joined) const {
  for (const std::string& fragment : m_fragments) {
    if (memmem(joined.data(), joined.size(), fragment.data(), fragment.size()) == nullptr) return false;
  }
  // "Everything but X" holds of any other spelling of X, so it is tried on the checkpoint's name alone.
  const bool is_negative = m_text.find("(?!") != std::string::npos;
  return std::any_of(
      names.begin(), is_negative ? names.begin() + 1 : names.end(), [&](const std::string& name) {
        if (m_expression)
          return std::regex_search(name, *m_expression, std::regex_constants::match_continuous);
        return glob_match(m_text, name) || glob_match(m_text + ".*", name);
      });
}

}  // namespace fmoe::models
