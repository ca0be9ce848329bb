#include "reports/escape.hpp"

#include <array>
#include <cctype>

#include "core/text.hpp"

namespace fmoe {
namespace {

bool is_alphanumeric(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

std::string_view entity_for(char c) {
  constexpr std::string_view kSpecial = "&<>\"'";
  constexpr std::array<std::string_view, 5> kEntities = {"&amp;", "&lt;", "&gt;", "&quot;", "&#39;"};
  const size_t index = kSpecial.find(c);
  return index == std::string_view::npos ? "" : kEntities.at(index);
}

// Only where it would be read as markup, so that the source stays readable.
bool needs_backslash(std::string_view line, size_t i) {
  const std::string_view before = line.substr(0, i);
  const std::string_view after = line.substr(i + 1);
  if (line[i] == '_')
    return before.empty() || after.empty() || !is_alphanumeric(before.back()) || !is_alphanumeric(after[0]);
  if (line[i] == ':') return after.starts_with("//");
  if (line[i] == '.' && before.ends_with("www")) return true;
  // These open a heading, quote or list, if nothing but digits comes before.
  if (contains(std::string_view("#>+-=.)"), line[i]))
    return before.find_first_not_of("0123456789") == std::string_view::npos &&
           (i == 0 || after.empty() || after[0] == ' ');
  return contains(std::string_view("\\`*[]|~$"), line[i]);
}

}  // namespace

std::string escape_markup(std::string_view text) {
  std::string escaped;
  for (const char& c : one_line(text))
    escaped += entity_for(c).empty() ? std::string_view(&c, 1) : entity_for(c);
  return escaped;
}

std::string escape_markdown(std::string_view text) {
  const std::string line = one_line(text);
  std::string escaped;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '&' || line[i] == '<') {
      escaped += entity_for(line[i]);
    } else {
      escaped.append(needs_backslash(line, i) ? "\\" : "").push_back(line[i]);
    }
  }
  return escaped;
}

std::string escape_prometheus(std::string_view text) {
  std::string escaped;
  for (const char c : one_line(text)) escaped.append(c == '\\' || c == '"' ? "\\" : "").push_back(c);
  return escaped;
}

std::string as_label(std::string_view text) {
  std::string label;
  for (const char c : text) {
    if (is_alphanumeric(c)) {
      label += c;
    } else if (!label.empty()) {
      label += c == '.' || c == '-' ? c : '_';
    }
  }
  label.resize(std::min<size_t>(label.size(), 63));
  while (!label.empty() && !is_alphanumeric(label.back())) label.pop_back();
  return label;
}

}  // namespace fmoe
