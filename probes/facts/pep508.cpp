#include "probes/facts/pep508.hpp"

#include "core/text.hpp"
#include "probes/facts/pep440.hpp"
#include "probes/host/site_packages.hpp"

namespace fmoe {
namespace {

struct UnreadableMarker : std::exception {};

// Evaluates as it reads. Throws UnreadableMarker.
class MarkerReader {
 public:
  MarkerReader(std::string_view text, const Variables& environment)
      : m_rest(text), m_environment(environment) {}

  bool holds() {
    const bool result = any_of(0);
    if (!trim(m_rest).empty()) throw UnreadableMarker();
    return result;
  }

 private:
  static constexpr int kDeepest = 32;

  bool any_of(int depth) {
    bool result = all_of(depth);
    while (take("or")) result = all_of(depth) || result;
    return result;
  }

  bool all_of(int depth) {
    bool result = term(depth);
    while (take("and")) result = term(depth) && result;
    return result;
  }

  bool term(int depth) {
    if (!take("(")) return comparison();
    if (depth == kDeepest) throw UnreadableMarker();
    const bool result = any_of(depth + 1);
    if (!take(")")) throw UnreadableMarker();
    return result;
  }

  bool comparison() {
    const bool is_extra = is_next("extra");
    const std::string left = value();
    const bool negated = take("not");
    if (take("in")) return (value().find(left) != std::string::npos) != negated;
    const std::string sign(take_run("<>=!~"));
    const std::string right = is_extra ? normalised_name(value()) : value();
    if (const std::optional<bool> meets = meets_specifiers(left, sign + right)) return *meets;
    if (sign != "==" && sign != "!=") throw UnreadableMarker();
    return (left == right) == (sign == "==");
  }

  std::string value() {
    for (const std::string_view quote : {"'", "\""}) {
      if (!take(quote)) continue;
      const size_t end = m_rest.find(quote);
      if (end == std::string_view::npos) throw UnreadableMarker();
      return std::string(std::exchange(m_rest, m_rest.substr(end + 1)).substr(0, end));
    }
    const auto found = m_environment.find(std::string(take_run("abcdefghijklmnopqrstuvwxyz_")));
    if (found == m_environment.end()) throw UnreadableMarker();
    return found->second;
  }

  bool is_next(std::string_view word) {
    take_run(" \t");
    return m_rest.starts_with(word);
  }

  bool take(std::string_view word) {
    if (!is_next(word)) return false;
    m_rest.remove_prefix(word.size());
    return true;
  }

  std::string_view take_run(std::string_view characters) {
    const std::string_view run = m_rest.substr(0, m_rest.find_first_not_of(characters));
    m_rest.remove_prefix(run.size());
    return run;
  }

  std::string_view m_rest;
  const Variables& m_environment;
};

}  // namespace

PythonRequirement::PythonRequirement(std::string_view line) {
  std::string wanted(line.substr(0, line.find(';')));
  if (wanted.size() < line.size()) marker = trim(line.substr(wanted.size() + 1));
  std::erase_if(wanted, [](char c) { return contains(std::string_view(" \t()"), c); });
  size_t at = std::min(wanted.find_first_of("[<>=!~@"), wanted.size());
  name = normalised_name(wanted.substr(0, at));
  if (const size_t end = wanted.find(']'); wanted[at] == '[' && end != std::string::npos && end > at) {
    for (const std::string& extra : split(wanted.substr(at + 1, end - at - 1), ','))
      extras.push_back(normalised_name(extra));
    at = end + 1;
  }
  if (wanted[at] != '@') specifiers = wanted.substr(at);
}

bool PythonRequirement::applies_in(const Variables& environment) const {
  try {
    return marker.empty() || MarkerReader(marker, environment).holds();
  } catch (const UnreadableMarker&) {
    return false;
  }
}

}  // namespace fmoe
