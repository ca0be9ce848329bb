#include "suites/harness/harness.hpp"

#include "core/model.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "suites/catalog.hpp"
#include "suites/harness/lane.hpp"

namespace fmoe {
namespace {

// Merges the repeats of each case, over fresh processes and wave sizes. One wrong answer is a failure.
class Merger {
 public:
  explicit Merger(const RunOptions& options) : m_known(known_implementations(options)) {}

  void add(const Lane& lane, const Job& job, const CaseResult& result) {
    const auto rank =
        std::ranges::find(m_known, job.implementation.key(), &Implementation::key) - m_known.begin();
    Repeats& repeats = m_repeats[{lane.device, job.case_index, rank, job.mode}];
    repeats.calls += result.calls;
    if (result.status == Status::pass) repeats.passed_in.insert(lane.variant);
    if (repeats.worst.id.empty() || result.status > repeats.worst.status) {
      repeats.worst = result;
      repeats.worst_variant = lane.variant;
    }
  }

  void finish(RunResults& results) const {
    for (const auto& [key, repeats] : m_repeats) {
      CaseResult& result = results.cases.emplace_back(repeats.worst);
      result.calls = repeats.calls;
      if (result.failed() && repeats.passed_in.contains(repeats.worst_variant)) result.intermittent = true;
    }
  }

 private:
  struct Repeats {
    CaseResult worst;
    std::string worst_variant;
    std::set<std::string> passed_in;
    int calls = 0;
  };

  std::vector<Implementation> m_known;
  std::map<std::tuple<std::string, size_t, size_t, Mode>, Repeats> m_repeats;
};

void widen_ranges(Json& ranges, const Json& shape) {
  for (const char* parameter : {"tokens", "top_k", "experts", "block", "hidden", "intermediate"}) {
    if (!shape.contains(parameter)) continue;
    const int value = shape[parameter];
    const auto [low, high] = ranges.value(parameter, std::pair(value, value));
    ranges[parameter] = {std::min(low, value), std::max(high, value)};
  }
}

}  // namespace

RunResults run_phases(const std::vector<Phase>& phases, const RunOptions& options) {
  size_t total = 0;
  for (const Phase& phase : phases) {
    for (const Lane& lane : phase) total += lane.jobs.size();
  }
  RunState state(options, total);
  Merger merger(options);
  RunResults results;
  for (const Phase& phase : phases) {
    TrialPool pool(phase, options.seed);
    std::vector<LaneResults> lanes(phase.size());
    parallel_for(phase.size(), phase.size(),
                 [&](size_t i) { lanes[i] = run_lane(phase[i], i, pool, state); });
    for (size_t i = 0; i < phase.size(); ++i) {
      for (const auto& [job, result] : lanes[i].cases) merger.add(phase[i], *job, result);
      for (const Finding& finding : lanes[i].findings) {
        const bool is_new =
            std::ranges::find(results.findings, finding.message, &Finding::message) == results.findings.end();
        if (is_new) results.findings.push_back(finding);
      }
      if (state.is_wedged(phase[i].device)) add_once(results.wedged_devices, phase[i].device);
    }
  }
  merger.finish(results);
  return results;
}

Coverage coverage_of(const std::string& device, const std::vector<CaseResult>& cases,
                     const std::vector<Choice>& selection) {
  std::map<std::string, Status> statuses;
  for (const CaseResult& result : cases) {
    if (result.device == device) statuses[result.id] = result.status;
  }
  Coverage coverage;
  std::map<std::string, std::set<std::string>> ops_passed_by_model;
  std::set<std::string> models_with_gaps;
  for (const Choice& choice : selection) {
    if (choice.device != device || !choice.engine.empty() || !choice.impl) continue;
    for (const Case& test : all_cases()) {
      const auto found = statuses.find(test.id(*choice.impl, Mode::replay));
      if (test.op != choice.op || found == statuses.end()) continue;
      if (found->second != Status::pass) {
        // A deep case that did not fit takes nothing from what the standard ones showed.
        if (test.level != Level::deep) models_with_gaps.insert(test.models.begin(), test.models.end());
        continue;
      }
      if (!coverage.ranges.contains(test.op)) coverage.ranges[test.op] = Json::object();
      widen_ranges(coverage.ranges[test.op], test.shape);
      for (const std::string& model : test.models) ops_passed_by_model[model].insert(test.op);
    }
  }
  for (const Model& model : model_presets()) {
    const std::set<std::string> needed = {"moe_align", "router", "experts_" + model.format};
    if (std::ranges::includes(ops_passed_by_model[model.name], needed) &&
        !models_with_gaps.contains(model.name)) {
      coverage.models.push_back(model.name);
    }
  }
  return coverage;
}

}  // namespace fmoe
