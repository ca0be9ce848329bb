#include "spec/models/module_patterns.hpp"

#include <charconv>
#include <regex>
#include <set>
#include <unordered_map>

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe::models {
namespace {

// std::regex compiles by recursion, so a huge expression could overflow the stack.
constexpr size_t kLongestExpression = 4096;

std::optional<std::string> expression_in(const std::string& text, PatternSyntax syntax) {
  if (text.starts_with("re:")) return text.substr(3);
  if (syntax == PatternSyntax::regex) return text;
  const bool looks_like_one = text.starts_with(".*") || text.find_first_of("\\([^$|+") != std::string::npos;
  return syntax == PatternSyntax::loose && looks_like_one ? std::optional(text) : std::nullopt;
}

std::optional<int> expert_named_in(const std::string& text) {
  const size_t word = text.find(".experts");
  const size_t digits = word == std::string::npos ? word : text.find_first_not_of("\\.(", word + 8);
  int expert = 0;
  if (digits == std::string::npos ||
      std::from_chars(text.data() + digits, text.data() + text.size(), expert).ec != std::errc())
    return std::nullopt;
  return expert;
}

}  // namespace

struct ModulePatterns::Table {
  struct WildPattern {
    std::string text;
    std::optional<std::regex> expression;  // Nothing for a glob.

    bool matches(const std::string& name) const {
      if (expression) return std::regex_search(name, *expression, std::regex_constants::match_continuous);
      return glob_match(text, name) || glob_match(text + ".*", name);
    }
  };

  PatternSyntax syntax = PatternSyntax::exact;
  std::unordered_map<std::string, std::string> names;  // Tidied, to the pattern as written.
  std::vector<WildPattern> wild;
  std::vector<int> named_experts;
  bool mentions_experts = false;

  void add(const std::string& text) {
    if (const auto expression = expression_in(text, syntax)) {
      if (expression->size() > kLongestExpression) throw std::regex_error(std::regex_constants::error_space);
      wild.push_back({text, std::regex(*expression, std::regex::nosubs)});
    } else if (syntax == PatternSyntax::loose && text.find_first_of("*?") != std::string::npos) {
      wild.push_back({text, std::nullopt});
    } else {
      std::vector<std::string> parts = split(text, '.');
      if (parts.size() > 1 && parts.back() == "weight") parts.pop_back();
      names.emplace(join(parts, "."), text);
    }
    mentions_experts = mentions_experts ||
                       (glob_match("*.experts*", text) && !matches_any({"*mtp*", "*vis*", "*talker*"}, text));
  }

  // The longest run of the name's parts that is listed.
  const std::pair<const std::string, std::string>* find(const std::string& name) const {
    const std::pair<const std::string, std::string>* longest = nullptr;
    for (size_t begin = 0; begin <= name.size(); begin = std::min(name.find('.', begin), name.size()) + 1) {
      for (size_t end = name.size(); end != std::string::npos && end > begin;
           end = name.rfind('.', end - 1)) {
        const auto found = names.find(name.substr(begin, end - begin));
        if (found != names.end() && (longest == nullptr || found->first.size() > longest->first.size()))
          longest = &*found;
        if (syntax == PatternSyntax::exact) return longest;
      }
    }
    return longest;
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
    if (const auto expert = expert_named_in(text)) experts.insert(*expert);
  }
  m_table->named_experts.assign(experts.begin(), experts.end());
}

std::optional<std::string> ModulePatterns::match(const ModuleNames& names) const {
  if (!m_table->names.empty()) {
    for (const std::string& name : names) {
      if (const auto* found = m_table->find(name)) return found->second;
    }
  }
  for (const Table::WildPattern& pattern : m_table->wild) {
    // "Everything but X" holds of any other spelling of X, so it is tried on the checkpoint's name alone.
    const bool is_negative = pattern.text.find("(?!") != std::string::npos;
    if (std::any_of(names.begin(), is_negative ? names.begin() + 1 : names.end(),
                    [&](const std::string& name) { return pattern.matches(name); }))
      return pattern.text;
  }
  return std::nullopt;
}

bool ModulePatterns::empty() const { return m_table->names.empty() && m_table->wild.empty(); }
bool ModulePatterns::mentions_experts() const { return m_table->mentions_experts; }
const std::vector<int>& ModulePatterns::named_experts() const { return m_table->named_experts; }

}  // namespace fmoe::models
