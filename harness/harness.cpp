#include "harness/harness.hpp"

#include "core/parallel.hpp"
#include "core/text.hpp"
#include "harness/eager_arguments.hpp"
#include "harness/schedule.hpp"
#include "harness/shared_failures.hpp"
#include "harness/warm_processes.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// Adds all but the cases, once each. An implementation keeps the first reason that it did not run.
template <typename Results>
void add_notes(const Results& more, RunResults& results) {
  for (const Finding& finding : more.findings) {
    if (std::ranges::count(results.findings, finding.message, &Finding::message) == 0)
      results.findings.push_back(finding);
  }
  const auto subject = [](const Unrun& one) {
    return std::tie(one.device, one.engine, one.op, one.impl, one.leaves_unverified);
  };
  for (const Unrun& unrun : more.unrun) {
    if (std::ranges::count(results.unrun, subject(unrun), subject) == 0) results.unrun.push_back(unrun);
  }
  results.footprint.add(more.footprint);
}

size_t count_jobs(const std::vector<Track>& tracks) {
  size_t count = 0;
  for (const Track& track : tracks) {
    for (const Phase& phase : track) {
      for (const Lane& lane : phase) count += lane.jobs.size();
    }
  }
  return count;
}

bool is_of_shared_plan(const Track& track) { return track.front().front().in_shared_plan; }

class Run {
 public:
  Run(const RunOptions& options, size_t jobs)
      : m_options(options), m_state(options, jobs), m_merger(options), m_trials(options.seed) {}

  RunResults perform(std::vector<Track> tracks, const std::vector<Target>& targets) {
    std::vector<Track> shared;
    std::vector<Track> others;
    for (Track& track : tracks) (is_of_shared_plan(track) ? shared : others).push_back(std::move(track));
    std::array<RunResults, 2> notes;
    parallel_for(2, 2, [&](size_t i) {
      notes.at(i) = i == 0 ? run_shared_plan(shared, targets) : run_side_by_side(others);
    });
    RunResults results{.cases = m_merger.cases(),
                       .wedged_devices = m_state.wedged_devices(),
                       .implementations = known_implementations(m_options)};
    for (const RunResults& some : notes) add_notes(some, results);
    return results;
  }

 private:
  // These three give the cases to the merger, and return the rest.
  RunResults run_track(Track& track) {
    RunResults notes;
    for (Phase& phase : track) {
      choose_handshakes(phase);
      TrialPool pool(phase, m_trials);
      std::vector<LaneResults> lanes(phase.size());
      std::vector<bool> is_shared;
      for (const Lane& lane : phase) is_shared.push_back(lane.process != nullptr);
      parallel_for(phase.size(), phase.size(), [&](size_t i) {
        lanes[i] = run_lane(phase[i], i, pool, m_state);
        // A process ends with its last lane.
        phase[i].process.reset();
        phase[i].fork_server.reset();
      });
      for (size_t i = 0; i < phase.size(); ++i) {
        for (const auto& [job, result] : lanes[i].cases)
          m_merger.add(*job, phase[i].variant, is_shared[i], result);
        // What hindered a session may not hinder the worker that takes its place.
        if (is_shared[i]) lanes[i].unrun.clear();
        add_notes(lanes[i], notes);
      }
    }
    return notes;
  }

  RunResults run_side_by_side(std::span<Track> tracks) {
    std::vector<RunResults> of_tracks(tracks.size());
    parallel_for(tracks.size(), tracks.size(), [&](size_t i) { of_tracks[i] = run_track(tracks[i]); });
    RunResults notes;
    for (const RunResults& some : of_tracks) add_notes(some, notes);
    return notes;
  }

  RunResults run_shared_plan(std::span<Track> tracks, std::vector<Target> targets) {
    RunResults notes = run_side_by_side(tracks);
    std::erase_if(targets,
                  [&](const Target& target) { return !m_state.why_sharing_stopped(target.report.id); });
    if (targets.empty()) return notes;
    std::vector<std::vector<Merger::Entry>> failures;
    for (Target& target : targets) {
      target.may_share = false;
      failures.push_back(m_merger.withdraw_shared(target.report.id));
    }
    RunOptions ours_alone = m_options;
    ours_alone.engines.clear();
    ours_alone.plugins.clear();
    std::vector<Track> separate = plan_run(targets, ours_alone);
    m_state.expect_more_jobs(count_jobs(separate));
    add_notes(run_side_by_side(separate), notes);
    const std::vector<CaseResult> results = m_merger.cases();
    for (size_t i = 0; i < targets.size(); ++i) {
      const std::string& device = targets[i].report.id;
      const Unexplained left = unexplained(failures[i], m_state.why_sharing_stopped(device).value(), results,
                                           contains(m_state.wedged_devices(), device));
      for (const Merger::Entry& failure : left.failures) m_merger.add(failure);
      if (left.doubt) notes.unrun.push_back(*left.doubt);
    }
    return notes;
  }

  void choose_handshakes(Phase& phase) const {
    if (!m_options.choose_handshake) return;
    std::map<std::string, std::optional<std::string>> chosen;
    for (Lane& lane : phase) {
      if (!lane.needs_handshake) continue;
      if (!chosen.contains(lane.device))
        chosen[lane.device] = m_options.choose_handshake(lane.device, m_merger.cases());
      if (const auto& name = chosen[lane.device]) lane.open["handshake"] = *name;
    }
  }

  const RunOptions& m_options;
  RunState m_state;
  Merger m_merger;
  LiveTrials m_trials;
};

}  // namespace

void add_lane_notes(const LaneResults& more, RunResults& results) { add_notes(more, results); }

void complete_results(const RunOptions& options, const std::set<std::string>& devices, RunResults& results) {
  for (const std::string& device : devices) {
    for (const Unrun& engine : options.left_out) results.unrun.emplace_back(engine).device = device;
  }
  for (const CaseResult& result : results.cases) {
    if (result.status == Status::skip) continue;
    for (const std::string& liberty : result.liberties)
      add_once(results.liberties[result.op + "/" + result.impl], liberty);
  }
  confirm_eager_arguments(options, results);
}

RunResults run_cases(const std::vector<Target>& targets, const RunOptions& options, WarmProcesses* warm) {
  std::vector<Track> tracks =
      plan_run(targets, options, usable_cores(), available_host_memory().value_or(SIZE_MAX), warm);
  if (warm != nullptr) warm->drop_all();
  std::set<std::string> devices;
  for (const Track& track : tracks) {
    for (const Phase& phase : track) {
      for (const Lane& lane : phase) devices.insert(lane.device);
    }
  }
  Run run(options, count_jobs(tracks));
  RunResults results = run.perform(std::move(tracks), targets);
  complete_results(options, devices, results);
  return results;
}

}  // namespace fmoe
