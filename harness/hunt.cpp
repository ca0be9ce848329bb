#include "harness/hunt.hpp"

#include <list>

#include "core/parallel.hpp"
#include "core/text.hpp"
#include "harness/hunt_cases.hpp"
#include "harness/hunt_log.hpp"
#include "harness/lane.hpp"

namespace fmoe {
namespace {

Pace pace_of_lane(const Lane& lane, const RunOptions& options) {
  if (!lane.emulated) return Pace::gpu;
  for (const Plugin& plugin : options.plugins) {
    if (lane.open.value("plugin", "") == plugin.path)
      return plugin.uses_triton ? Pace::interpreted : Pace::native;
  }
  return lane.is_python ? Pace::native : Pace::emulated;
}

// One stream of cases. It has one worker, or on the cpu back end one for each wave size.
class Hunter {
 public:
  Hunter(std::vector<Lane> lanes, const RunOptions& options)
      : m_lanes(std::move(lanes)),
        m_options(options),
        m_cases(m_lanes.front().implementations, pace_of_lane(m_lanes.front(), options), options) {}

  const std::vector<Implementation>& implementations() const { return m_cases.implementations(); }
  const std::string& device() const { return m_lanes.front().device; }

  void run(const HuntBudget& budget, RunState& state) {
    const auto handshake =
        m_options.choose_handshake ? m_options.choose_handshake(device(), {}) : std::nullopt;
    std::list<LaneRunner> runners;
    for (Lane& lane : m_lanes) {
      if (handshake) lane.open["handshake"] = *handshake;
      std::erase_if(lane.implementations, [&](const Implementation& one) {
        return std::ranges::count(implementations(), one.key(), &Implementation::key) == 0;
      });
      runners.emplace_back(lane, state);
    }
    HuntLog log(m_options, budget, implementations().size());
    std::set<std::string> reached;
    while (!log.is_over() && !contains(state.wedged_devices(), device())) {
      const std::optional<Case> test = m_cases.next();
      if (!test) break;
      const std::vector<Job> jobs = m_cases.jobs_of(*test);
      std::shared_ptr<Trial> trial;
      const auto prepared = [&] {
        return trial ? trial : trial = test->prepare(m_options.seed, test->parameters);
      };
      for (const Job& job : jobs) {
        reached.insert(job.implementation.key());
        if (const auto result = run_on_each(job, runners, prepared)) log.add(*result);
      }
      for (const Job& job : jobs) retire_if_done(job.implementation, runners.front(), log);
      if (!jobs.empty()) log.count_case(test->op + "/" + test->parameters);
    }
    for (const LaneRunner& runner : runners) add_lane_notes(runner.results, results);
    for (const Implementation& one : implementations()) {
      if (!reached.contains(one.key()))
        results.unrun.push_back({device(), one.engine, one.op, one.name, "the hunt ended before its turn"});
    }
    results.cases = std::move(log.cases);
    results.unlisted_passes = log.unlisted_passes;
  }

  RunResults results;

 private:
  // The worst over the wave sizes. Nothing where this version of an engine lacks the path.
  static std::optional<CaseResult> run_on_each(const Job& job, std::list<LaneRunner>& runners,
                                               const TrialSource& trial) {
    std::optional<CaseResult> worst;
    double seconds = 0;
    for (LaneRunner& runner : runners) {
      if (!runner.has(job.implementation)) continue;
      const std::optional<CaseResult> result = runner.run(job, trial);
      if (!result) continue;
      seconds += result->seconds;
      const bool failed_eagerly =
          (worst && worst->failed() && !worst->in_graph) || (result->failed() && !result->in_graph);
      if (!worst || result->status > worst->status) worst = result;
      worst->in_graph = worst->failed() && !failed_eagerly;
      worst->seconds = seconds;
    }
    return worst;
  }

  void retire_if_done(const Implementation& path, const LaneRunner& runner, const HuntLog& log) {
    const bool failed_enough = log.has_given_up_on(path.key());
    if (failed_enough) add_once(results.given_up, {device(), path.key()});
    if (failed_enough || !runner.can_try(path)) m_cases.retire(path.key());
  }

  std::vector<Lane> m_lanes;
  const RunOptions& m_options;
  HuntCases m_cases;
};

std::list<Hunter> hunters_on(const Target& target, const RunOptions& options) {
  std::list<Hunter> hunters;
  for (std::vector<Lane>& lanes : hunting_lanes(target, options)) {
    if (hunters.emplace_back(std::move(lanes), options).implementations().empty()) hunters.pop_back();
  }
  return hunters;
}

}  // namespace

std::vector<Implementation> hunted_implementations(const Target& target, const RunOptions& options) {
  std::vector<Implementation> all;
  for (const Hunter& hunter : hunters_on(target, options))
    std::ranges::copy(hunter.implementations(), std::back_inserter(all));
  return all;
}

RunResults run_hunt(const std::vector<Target>& targets, const RunOptions& options, const HuntBudget& budget) {
  std::list<Hunter> hunters;
  // The hunters of one queue run in turn, and share the time.
  std::vector<std::vector<Hunter*>> queues;
  std::set<std::string> devices;
  for (const Target& target : targets) {
    if (!target.usable()) continue;
    devices.insert(target.report.id);
    std::list<Hunter> own = hunters_on(target, options);
    for (Hunter& hunter : own) {
      if (!target.exclusive || &hunter == &own.front()) queues.emplace_back();
      queues.back().push_back(&hunter);
    }
    hunters.splice(hunters.end(), own);
  }
  // The logs tell of progress, and the lanes must not.
  RunOptions silent = options;
  silent.progress = nullptr;
  RunState state(silent, 0);
  parallel_for(queues.size(), queues.size(), [&](size_t i) {
    HuntBudget share = budget;
    if (share.seconds) *share.seconds /= static_cast<double>(queues[i].size());
    for (Hunter* hunter : queues[i]) hunter->run(share, state);
  });
  RunResults results{.wedged_devices = state.wedged_devices(),
                     .implementations = known_implementations(options)};
  for (Hunter& hunter : hunters) {
    RunResults& found = hunter.results;
    add_lane_notes({.findings = found.findings, .unrun = found.unrun, .footprint = found.footprint}, results);
    std::ranges::move(found.cases, std::back_inserter(results.cases));
    std::ranges::move(found.given_up, std::back_inserter(results.given_up));
    results.unlisted_passes += found.unlisted_passes;
  }
  complete_results(options, devices, results);
  return results;
}

}  // namespace fmoe
