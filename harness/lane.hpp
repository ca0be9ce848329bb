#pragma once

#include <mutex>
#include <set>

#include "harness/first_runs.hpp"
#include "harness/gpu_turns.hpp"
#include "harness/trial_pool.hpp"
#include "spec/footprint.hpp"

namespace fmoe {

// What the lanes of a run tell each other. Thread-safe.
class RunState {
 public:
  RunState(const RunOptions& options, size_t total_jobs) : m_options(options), m_total(total_jobs) {}

  const RunOptions& options() const { return m_options; }
  void count_job(const std::string& case_id);
  void expect_more_jobs(size_t count);
  GpuTurns& turns_on(const std::string& device);
  FirstRuns& first_runs() { return m_first_runs; }

  // After a crash or a time-out, the rest of an implementation's cases would mostly do the same. One inside
  // a graph costs only the replays, since running eagerly may be the way out.
  void abandon(const CaseResult& cause);
  void mark_wedged(const std::string& device);
  std::vector<std::string> wedged_devices() const;
  std::optional<std::string> why_abandoned(const CaseResult& result) const;

  // Ends the device's shared plan. `cause` is the result of the case that met a failure or an obstacle.
  void stop_sharing(const CaseResult& cause);
  std::optional<CaseResult> why_sharing_stopped(const std::string& device) const;

 private:
  const RunOptions& m_options;
  size_t m_total;
  size_t m_done = 0;
  mutable std::mutex m_mutex;
  std::map<std::string, std::string> m_abandoned;
  std::set<std::string> m_wedged;
  std::map<std::string, CaseResult> m_sharing_stopped;
  std::map<std::string, GpuTurns> m_turns;
  FirstRuns m_first_runs;
};

struct LaneResults {
  std::vector<std::pair<const Job*, CaseResult>> cases;
  std::vector<Finding> findings;
  std::vector<Unrun> unrun;
  Footprint footprint;
};

// Called only if the job gets as far as needing its trial. It may throw OutOfMemory.
using TrialSource = std::function<std::shared_ptr<Trial>()>;

// Runs jobs on the lane's worker, and starts a new one whenever it is lost.
class LaneRunner {
 public:
  LaneRunner(const Lane& lane, RunState& state) : m_lane(lane), m_state(state) {}

  // What this version of an engine does not have gives no result.
  std::optional<CaseResult> run(const Job& job, const TrialSource& trial);

  bool has(const Implementation& implementation) const;
  // False once it is known that every further job of the implementation would be skipped.
  bool can_try(const Implementation& implementation) const;

  LaneResults results;  // `run` adds all but the cases.

 private:
  void attempt(const Job& job, const TrialSource& source, CaseResult& result);
  void open(CaseResult& result);
  void act_on(const CaseResult& result);
  std::string subject() const;
  void meet_obstacle(const Job& job, const std::string& cause, CaseResult& result);
  void note_unrun(const Job& job, const std::string& why, bool leaves_unverified);

  const Lane& m_lane;
  RunState& m_state;
  std::unique_ptr<Worker> m_worker;
  std::string m_resident_key;
  std::string m_why_unusable;
  // The reasons, by Implementation::key.
  std::map<std::string, std::string> m_absent;
  std::map<std::string, std::string> m_unknown;
  std::map<std::string, std::vector<std::string>> m_obstacles;
};

// Runs every job of the lane.
LaneResults run_lane(const Lane& lane, size_t lane_index, TrialPool& pool, RunState& state);

}  // namespace fmoe
