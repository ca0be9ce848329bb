#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "core/weak_cache.hpp"
#include "harness/plan.hpp"

namespace fmoe {

size_t fixed_bytes(const Signature& signature);

// Lets the pools of tracks that run side by side share a trial, if one still holds it. Thread-safe.
class LiveTrials {
 public:
  explicit LiveTrials(uint64_t seed) : m_seed(seed) {}

  std::shared_ptr<Trial> find_or_prepare(const Case& test);

 private:
  uint64_t m_seed;
  WeakCache<const Case*, Trial> m_trials;
};

// Prepares each case once for all the lanes of a phase, and frees it when the last has moved on.
// A fast lane waits once too much memory is held; the slowest never does, so none can deadlock.
// Threads of its own prepare the cases ahead of each lane, references included.
class TrialPool {
 public:
  TrialPool(const Phase& phase, LiveTrials& trials);
  TrialPool(const TrialPool&) = delete;
  TrialPool& operator=(const TrialPool&) = delete;
  ~TrialPool();

  // Tells the pool that the lane has finished with every earlier case.
  void advance(size_t lane, size_t case_index);

  // For the case that the lane has advanced to. Throws OutOfMemory when the host cannot hold it.
  std::shared_ptr<Trial> acquire(size_t case_index);

 private:
  struct Entry {
    const Case* test = nullptr;
    std::vector<size_t> lanes;
    bool admitted = false;
    bool taken_early = false;
    size_t early_bytes = 0;
    std::set<reference::Rounding> roundings;
    std::mutex preparing;
    std::shared_ptr<Trial> trial;
  };

  std::shared_ptr<Trial> prepare(Entry& entry) const;
  std::shared_ptr<Entry> take_early();
  void work_ahead();
  bool is_hindmost(size_t case_index) const;

  LiveTrials& m_trials;
  std::mutex m_mutex;
  std::condition_variable m_changed;
  std::vector<size_t> m_positions;
  std::vector<bool> m_started;
  std::vector<std::vector<size_t>> m_cases_of_lane;
  std::vector<size_t> m_looked_ahead;  // For each lane, how many of its cases `take_early` has passed.
  std::map<size_t, std::shared_ptr<Entry>> m_entries;
  size_t m_held_bytes = 0;
  size_t m_budget_bytes = available_host_memory().value_or(size_t{16} << 30) / 8;
  size_t m_early_bytes = 0;
  std::set<std::string> m_early_weights;  // By their keys. Cases share them, so they count once.
  size_t m_most_early_bytes = 0;          // Below this, cases are prepared however large and far ahead.
  bool m_stopping = false;
  std::vector<std::jthread> m_threads;
};

}  // namespace fmoe
