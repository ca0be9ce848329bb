#pragma once

#include <optional>
#include <regex>
#include <string>
#include <vector>

namespace fmoe::models {

// A glob or a regular expression over module names. Either also matches all that is inside what it names.
class WildPattern {
 public:
  // Without `expression`, `text` is a glob. Throws std::regex_error.
  WildPattern(std::string text, const std::optional<std::string>& expression);

  // `joined` is all the names in one string.
  bool matches_any(const std::vector<std::string>& names, const std::string& joined) const;
  const std::string& text() const { return m_text; }

 private:
  std::string m_text;
  std::optional<std::regex> m_expression;
  // Text that every match contains. A checkpoint lists hundreds of patterns, and this rules most out at once.
  std::vector<std::string> m_fragments;
};

}  // namespace fmoe::models
