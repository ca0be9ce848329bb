#include "selection/outcomes.hpp"

#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr std::string_view kStanding = "from an earlier run: ";

// No case has this in the place of its mode.
std::string benchmark_prefix(const Outcome& outcome) { return outcome.implementation.key() + "/bench/"; }

}  // namespace

std::vector<Outcome> tally(const std::string& device, const std::vector<Implementation>& implementations,
                           const std::vector<CaseResult>& cases) {
  std::vector<Outcome> outcomes;
  for (const Implementation& implementation : implementations) {
    Outcome outcome{implementation};
    for (const CaseResult& result : cases) {
      if (result.device != device || result.op != implementation.op || result.impl != implementation.name)
        continue;
      outcome.passed += result.status == Status::pass ? 1 : 0;
      outcome.skipped += result.status == Status::skip ? 1 : 0;
      if (result.failed()) outcome.failures.push_back(result);
      if (result.status == Status::pass && result.mode == Mode::replay) ++outcome.replayed;
      if (result.status == Status::pass && !result.detail.empty()) add_once(outcome.notes, result.detail);
      std::string& why_skipped = outcome.why_skipped.at(static_cast<size_t>(result.mode));
      if (result.status == Status::skip && why_skipped.empty()) why_skipped = result.detail;
    }
    if (outcome.passed + outcome.skipped > 0 || !outcome.failures.empty()) outcomes.push_back(outcome);
  }
  return outcomes;
}

void keep_timings(const std::vector<Outcome>& earlier, std::vector<Outcome>& outcomes) {
  for (Outcome& outcome : outcomes) {
    for (const Outcome& before : earlier) {
      if (before.implementation.key() == outcome.implementation.key())
        outcome.microseconds = before.microseconds;
    }
  }
}

void add_timings(const std::vector<Timing>& timings, const std::string& reproduce,
                 std::vector<Outcome>& outcomes) {
  for (Outcome& outcome : outcomes) {
    for (const Timing& timing : timings) {
      const bool was_skipped = !timing.failed && !timing.not_timed.empty();
      if (outcome.implementation.key() != timing.op + "/" + timing.impl || was_skipped) continue;
      const std::string id = benchmark_prefix(outcome) + timing.parameters;
      std::erase_if(outcome.failures, [&](const CaseResult& failure) { return failure.id == id; });
      if (!timing.failed) {
        outcome.microseconds[timing.parameters] = timing.microseconds;
        continue;
      }
      outcome.failures.push_back({.id = id,
                                  .device = timing.device,
                                  .op = timing.op,
                                  .impl = timing.impl,
                                  .mode = Mode::replay,
                                  .status = Status::fail,
                                  .detail = "while it was timed: " + timing.not_timed,
                                  .reproduce = reproduce});
    }
  }
}

std::vector<Outcome> without_benchmark_failures(std::vector<Outcome> outcomes) {
  for (Outcome& outcome : outcomes) {
    std::erase_if(outcome.failures, [&](const CaseResult& failure) {
      return failure.id.starts_with(benchmark_prefix(outcome));
    });
  }
  return outcomes;
}

std::vector<Outcome> common_outcomes(const std::vector<std::vector<Outcome>>& devices) {
  std::vector<Outcome> common = devices.empty() ? std::vector<Outcome>{} : devices.front();
  for (size_t i = 1; i < devices.size(); ++i) {
    for (Outcome& outcome : common) {
      const auto twin = std::ranges::find(devices[i], outcome.implementation.key(),
                                          [](const Outcome& other) { return other.implementation.key(); });
      const Outcome other = twin == devices[i].end() ? Outcome{} : *twin;
      outcome.passed = std::min(outcome.passed, other.passed);
      if (other.replayed < outcome.replayed) outcome.why_skipped = other.why_skipped;
      outcome.replayed = std::min(outcome.replayed, other.replayed);
      outcome.failures.insert(outcome.failures.end(), other.failures.begin(), other.failures.end());
    }
  }
  return common;
}

std::vector<CaseResult> add_standing_failures(const std::string& device, const std::vector<Outcome>& earlier,
                                              std::vector<CaseResult>& cases,
                                              const std::vector<CaseResult>& at_other_seeds) {
  std::map<std::string, size_t> places;
  for (size_t i = 0; i < cases.size(); ++i) {
    if (cases[i].device == device) places.emplace(cases[i].id, i);
  }
  std::vector<CaseResult> standing;
  for (const Outcome& outcome : earlier) std::ranges::copy(outcome.failures, std::back_inserter(standing));
  std::ranges::copy(at_other_seeds, std::back_inserter(standing));
  std::erase_if(standing, [&](const CaseResult& failure) {
    const auto place = places.find(failure.id);
    if (place == places.end() || failure.intermittent) return false;
    return cases[place->second].status == Status::pass && cases[place->second].seed == failure.seed;
  });

  std::vector<CaseResult> hidden;
  for (CaseResult& failure : standing) {
    failure.device = device;
    if (!failure.detail.starts_with(kStanding)) failure.detail.insert(0, kStanding);
    const auto [place, is_new] = places.emplace(failure.id, cases.size());
    CaseResult& now = is_new ? cases.emplace_back() : cases[place->second];
    if (!now.failed()) {
      now = failure;
      continue;
    }
    const bool is_same_trial = now.seed == failure.seed;
    now.intermittent = now.intermittent || failure.intermittent;
    now.in_graph = now.in_graph && (failure.in_graph || (is_same_trial && !failure.intermittent));
    if (!now.intermittent) now.out_of_reach_of = failure.out_of_reach_of;
    // An intermittent one stands whatever the seed.
    if (!is_same_trial && !now.intermittent) hidden.emplace_back(std::move(failure)).wrong_at = {};
  }
  return hidden;
}

}  // namespace fmoe
