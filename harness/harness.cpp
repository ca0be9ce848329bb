#include "harness/harness.hpp"

#include "core/parallel.hpp"
#include "core/text.hpp"
#include "harness/eager_arguments.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// Merges the repeats of each case, over fresh processes and wave sizes. One wrong answer is a failure.
class Merger {
 public:
  explicit Merger(const RunOptions& options) : m_known(known_implementations(options)) {}

  void add(const Lane& lane, const Job& job, const CaseResult& result) {
    const std::lock_guard lock(m_mutex);
    const auto rank =
        std::ranges::find(m_known, job.implementation.key(), &Implementation::key) - m_known.begin();
    Repeats& repeats = m_repeats[{lane.device, job.case_index, rank, job.mode}];
    repeats.calls += result.calls;
    repeats.seconds += result.seconds;
    // Turning graphs off helps only if every failure was inside one.
    repeats.failed_eagerly = repeats.failed_eagerly || (result.failed() && !result.in_graph);
    if (result.status == Status::pass) repeats.passed_in.insert(lane.variant);
    if (repeats.worst.id.empty() || result.status > repeats.worst.status) {
      repeats.worst = result;
      repeats.worst_variant = lane.variant;
    }
  }

  std::vector<CaseResult> cases() const {
    const std::lock_guard lock(m_mutex);
    std::vector<CaseResult> cases;
    for (const auto& [key, repeats] : m_repeats) {
      CaseResult& result = cases.emplace_back(repeats.worst);
      result.calls = repeats.calls;
      result.seconds = repeats.seconds;
      result.in_graph = result.failed() && !repeats.failed_eagerly;
      if (result.failed() && repeats.passed_in.contains(repeats.worst_variant)) result.intermittent = true;
    }
    return cases;
  }

 private:
  struct Repeats {
    CaseResult worst;
    std::string worst_variant;
    std::set<std::string> passed_in;
    int calls = 0;
    double seconds = 0;
    bool failed_eagerly = false;
  };

  std::vector<Implementation> m_known;
  mutable std::mutex m_mutex;
  std::map<std::tuple<std::string, size_t, size_t, Mode>, Repeats> m_repeats;
};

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

// The cases go to `merger`, and the rest is returned.
RunResults run_track(Track& track, RunState& state, Merger& merger) {
  const RunOptions& options = state.options();
  RunResults notes;
  for (Phase& phase : track) {
    for (Lane& lane : phase) {
      if (!lane.needs_handshake || !options.choose_handshake) continue;
      if (const auto name = options.choose_handshake(lane.device, merger.cases()))
        lane.open["handshake"] = *name;
    }
    TrialPool pool(phase, options.seed);
    std::vector<LaneResults> lanes(phase.size());
    parallel_for(phase.size(), phase.size(),
                 [&](size_t i) { lanes[i] = run_lane(phase[i], i, pool, state); });
    for (size_t i = 0; i < phase.size(); ++i) {
      for (const auto& [job, result] : lanes[i].cases) merger.add(phase[i], *job, result);
      add_notes(lanes[i], notes);
    }
  }
  return notes;
}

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

RunResults run_tracks(std::vector<Track> tracks, const RunOptions& options) {
  size_t total = 0;
  std::set<std::string> devices;
  for (const Track& track : tracks) {
    for (const Phase& phase : track) {
      for (const Lane& lane : phase) {
        total += lane.jobs.size();
        devices.insert(lane.device);
      }
    }
  }
  RunState state(options, total);
  Merger merger(options);
  std::vector<RunResults> notes(tracks.size());
  parallel_for(tracks.size(), tracks.size(),
               [&](size_t i) { notes[i] = run_track(tracks[i], state, merger); });
  RunResults results{.cases = merger.cases(),
                     .wedged_devices = state.wedged_devices(),
                     .implementations = known_implementations(options)};
  for (const RunResults& of_track : notes) add_notes(of_track, results);
  complete_results(options, devices, results);
  return results;
}

}  // namespace fmoe
