#include "spec/models/module_patterns.hpp"

#include <charconv>
#include <regex>
#include <set>
#include <unordered_map>

#include <fmt/format.h>

#include "core/text.hpp"
#include "spec/models/wild_pattern.hpp"

namespace fmoe::models {
namespace {

std::optional<std::string> expression_in(const std::string& text, PatternSyntax syntax) {
  if (text.starts_with("re:")) return text.substr(3);
  if (syntax == PatternSyntax::regex) return text;
  const bool looks_like_one = text.starts_with(".*") || text.find_first_of("\\([^$|+") != std::string::npos;
  return syntax == PatternSyntax::loose && looks_like_one ? std::optional(text) : std::nullopt;
}

// What a pattern has in the place of an expert's number, such as "12", "\d+" or "(3|5)".
std::string expert_part_of(const std::string& text) {
  const size_t word = text.rfind("experts");
  const size_t first = word == std::string::npos ? word : text.find_first_not_of("\\.", word + 7);
  if (first == std::string::npos) return "";
  const std::string part = text.substr(first, text.find('.', first) - first);
  return part.substr(0, part.find_last_not_of('\\') + 1);
}

std::optional<int> number_in(const std::string& part) {
  int number = 0;
  const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), number);
  return error == std::errc() && end == part.data() + part.size() ? std::optional(number) : std::nullopt;
}

// "[0-9]" takes any digit, and a stack's projections are called "w1" and "w13".
bool picks_by_digits(const std::string& part) {
  static const std::regex neutral(R"(0-9|w\d+)");
  return std::regex_replace(part, neutral, "").find_first_of("0123456789") != std::string::npos;
}

}  // namespace

struct ModulePatterns::Table {
  PatternSyntax syntax = PatternSyntax::exact;
  std::unordered_map<std::string, std::string> names;  // Tidied, to the pattern as written.
  size_t fewest_parts = SIZE_MAX;
  size_t most_parts = 0;
  std::vector<WildPattern> wild;
  std::vector<int> named_experts;
  bool mentions_experts = false;
  bool picks_among_experts = false;

  void add(const std::string& text) {
    const std::optional<std::string> expression = expression_in(text, syntax);
    if (expression || (syntax == PatternSyntax::loose && text.find_first_of("*?") != std::string::npos)) {
      wild.emplace_back(text, expression);
    } else {
      std::vector<std::string> parts = split(text, '.');
      if (parts.size() > 1 && parts.back() == "weight") parts.pop_back();
      most_parts = std::max(most_parts, parts.size());
      fewest_parts = std::min(fewest_parts, parts.size());
      names.emplace(join(parts, "."), text);
    }
    mentions_experts = mentions_experts || (text.find(".experts") != std::string::npos &&
                                            !matches_any({"*mtp*", "*vis*", "*talker*"}, text));
  }

  // The pattern that is the longest run of the name's parts, or null.
  const std::string* find(const std::string& name) const {
    std::vector<size_t> starts = {0};
    for (size_t i = 0; i <= name.size(); ++i) {
      if (i == name.size() || name[i] == '.') starts.push_back(i + 1);
    }
    const size_t parts = starts.size() - 1;
    const size_t shortest = syntax == PatternSyntax::exact ? parts : std::max<size_t>(fewest_parts, 1);
    std::string run;
    for (size_t length = std::min(parts, most_parts); length >= shortest; --length) {
      for (size_t first = 0; first + length <= parts; ++first) {
        run.assign(name, starts[first], starts[first + length] - starts[first] - 1);
        if (const auto found = names.find(run); found != names.end()) return &found->second;
      }
    }
    return nullptr;
  }
};

ModulePatterns::ModulePatterns(const Configuration& configuration, const Stated& patterns,
                               PatternSyntax syntax)
    : m_table(std::make_shared<Table>()) {
  m_table->syntax = syntax;
  if (!patterns.is_given()) return;
  std::set<int> experts;
  for (const Json& pattern : *patterns.value) {
    if (!pattern.is_string()) configuration.fail_value(patterns, "a list of module names");
    const auto& text = pattern.get_ref<const std::string&>();
    try {
      m_table->add(text);
    } catch (const std::regex_error&) {
      configuration.fail(fmt::format("{} has an expression that cannot be read: {:.80}", patterns.key, text));
    }
    const std::string part = expert_part_of(text);
    if (const auto expert = number_in(part)) {
      experts.insert(*expert);
    } else if (picks_by_digits(part)) {
      m_table->picks_among_experts = true;
    }
  }
  m_table->named_experts.assign(experts.begin(), experts.end());
}

std::vector<std::string> ModulePatterns::matching(const ModuleNames& names) const {
  for (const std::string& name : names) {
    if (const std::string* found = m_table->find(name)) return {*found};
  }
  std::vector<std::string> found;
  const std::string joined = join(names, " ");
  for (const WildPattern& pattern : m_table->wild) {
    if (pattern.matches_any(names, joined)) found.push_back(pattern.text());
  }
  return found;
}

bool ModulePatterns::empty() const { return m_table->names.empty() && m_table->wild.empty(); }
bool ModulePatterns::mentions_experts() const { return m_table->mentions_experts; }
bool ModulePatterns::picks_among_experts() const { return m_table->picks_among_experts; }
const std::vector<int>& ModulePatterns::named_experts() const { return m_table->named_experts; }

}  // namespace fmoe::models
