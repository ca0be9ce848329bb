#pragma once

#include <mutex>
#include <set>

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
  GpuTurns& turns_on(const std::string& device);

  // After a crash or a time-out, the rest of an implementation's cases would mostly do the same. One inside
  // a graph costs only the replays, since running eagerly may be the way out.
  void abandon(const CaseResult& cause);
  void mark_wedged(const std::string& device);
  std::vector<std::string> wedged_devices() const;
  std::optional<std::string> why_abandoned(const CaseResult& result) const;

 private:
  const RunOptions& m_options;
  size_t m_total;
  size_t m_done = 0;
  mutable std::mutex m_mutex;
  std::map<std::string, std::string> m_abandoned;
  std::set<std::string> m_wedged;
  std::map<std::string, GpuTurns> m_turns;
};

struct LaneResults {
  std::vector<std::pair<const Job*, CaseResult>> cases;
  std::vector<Finding> findings;
  std::vector<Unrun> unrun;
  Footprint footprint;
};

// Runs every job of the lane, starting a new worker whenever one is lost.
LaneResults run_lane(const Lane& lane, size_t lane_index, TrialPool& pool, RunState& state);

}  // namespace fmoe
