#include "reports/failure_groups.hpp"

#include <set>

#include <fmt/format.h>

#include "core/sorting.hpp"
#include "core/text.hpp"

namespace fmoe {

std::string FailureGroup::on_devices() const {
  return first().device + (devices.size() > 1 ? fmt::format(" and {} more", devices.size() - 1) : "");
}

size_t FailureGroup::case_count() const {
  std::set<std::string_view> ids;
  for (const CaseResult* failure : failures) ids.insert(failure->id);
  return ids.size();
}

std::string FailureGroup::summary() const {
  const std::string cases = count_of(case_count(), "case");
  if (find == nullptr) return "failed " + cases;
  if (find->where.empty()) return fmt::format("{} in {}", find->symptom, cases);
  return fmt::format("{} in {}, where {} ({} passed there)", find->symptom, cases, find->where,
                     find->passed_there == 0 ? "none" : std::to_string(find->passed_there));
}

std::string FailureGroup::caveat() const {
  if (find == nullptr) return "";
  if (find->repeats == Repeats::in_sequence) return "it is right alone, and needs the calls before it";
  return find->repeats == Repeats::never
             ? "it did not come back in a new worker; the same hunt makes the same calls"
             : "";
}

std::vector<FailureGroup> group_failures(const Report& report) {
  std::vector<FailureGroup> groups;
  // A find's group, and the case's place in it.
  std::map<std::string_view, std::pair<size_t, size_t>> in_finds;
  if (report.hunt) {
    for (const Find& find : report.hunt->finds) {
      for (size_t i = 0; i < find.cases.size(); ++i) in_finds.try_emplace(find.cases[i], groups.size(), i);
      groups.push_back({.find = &find});
    }
  }
  std::map<std::string, size_t> of_implementation;
  for (const CaseResult& result : report.cases) {
    if (!result.failed()) continue;
    const auto found = in_finds.find(result.id);
    const size_t place =
        found != in_finds.end()
            ? found->second.first
            : of_implementation.try_emplace(result.op + "/" + result.impl, groups.size()).first->second;
    if (place == groups.size()) groups.emplace_back();
    groups[place].failures.push_back(&result);
    add_once(groups[place].devices, result.device);
  }
  std::erase_if(groups, [](const FailureGroup& group) { return group.failures.empty(); });
  const auto mildness = [](const CaseResult& failure) {
    return std::pair(!failure.accepted.empty(), !failure.reached_by_presets);
  };
  for (FailureGroup& group : groups) {
    sort_rising(group.failures, [&](const CaseResult* failure) {
      return std::pair(mildness(*failure), group.find != nullptr ? in_finds.at(failure->id).second : 0);
    });
  }
  sort_rising(groups, [&](const FailureGroup& group) { return mildness(group.first()); });
  return groups;
}

}  // namespace fmoe
