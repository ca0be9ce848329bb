#include "doctor/hunt_finds.hpp"

#include "core/text.hpp"
#include "selection/finds.hpp"

namespace fmoe {
namespace {

// Each try starts a worker, which can take an engine a minute.
constexpr size_t kMostFindsTried = 8;
// How many earlier cases are tried with a find: none, the one before in both of its modes, and all that are
// remembered.
constexpr std::array<size_t, 3> kHistories = {0, 3, SIZE_MAX};

std::vector<std::string> with_history(const CaseResult& failure, size_t length) {
  std::vector<std::string> ids;
  for (const std::string& id :
       std::span(failure.came_after).last(std::min(length, failure.came_after.size()))) {
    if (id != failure.id) add_once(ids, id);
  }
  ids.push_back(failure.id);
  return ids;
}

// The shortest history after which it fails again.
std::optional<size_t> history_needed(const CaseResult& failure, const Repeater& repeater) {
  std::vector<std::string> tried;
  for (const size_t length : kHistories) {
    const std::vector<std::string> ids = with_history(failure, length);
    if (ids == std::exchange(tried, ids)) continue;
    const auto is_it = [&](const CaseResult& again) { return again.failed() && again.id == failure.id; };
    if (std::ranges::any_of(repeater.run(failure, ids), is_it)) return length;
  }
  return std::nullopt;
}

}  // namespace

std::vector<Find> gather_finds(std::vector<CaseResult>& cases, const Repeater& repeater,
                               const Request& request) {
  std::vector<Find> finds = group_by_cause(cases);
  std::multimap<std::string, CaseResult*> failures;
  for (CaseResult& result : cases) {
    if (result.failed()) failures.emplace(result.id, &result);
  }
  for (size_t i = 0; i < finds.size(); ++i) {
    Find& find = finds[i];
    CaseResult& smallest = *failures.lower_bound(find.cases.front())->second;
    size_t history = 0;
    // A hang would cost its whole time limit again.
    if (repeater.run && i < kMostFindsTried && smallest.status != Status::timeout &&
        !request.hunt.value_or(HuntBudget{}).is_interrupted()) {
      request.progress(i, finds.size(), "repeating " + smallest.id);
      const std::optional<size_t> needed = history_needed(smallest, repeater);
      history = needed.value_or(SIZE_MAX);
      find.repeats = !needed ? Repeats::never : (history == 0 ? Repeats::alone : Repeats::in_sequence);
    }
    for (const std::string& id : find.cases) {
      for (auto [next, end] = failures.equal_range(id); next != end; ++next) {
        CaseResult& failure = *next->second;
        // Then no later pass of the case may clear it from the record.
        failure.intermittent = failure.intermittent || history > 0;
        failure.reproduce = repeater.command(failure, with_history(failure, history));
      }
    }
  }
  request.progress(0, 0, "");
  return finds;
}

}  // namespace fmoe
