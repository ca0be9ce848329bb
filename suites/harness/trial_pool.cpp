#include "suites/harness/trial_pool.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

// Smaller cases are not checked against the free memory.
constexpr size_t kLargeBytes = size_t{64} << 20;

}  // namespace

TrialPool::TrialPool(const Phase& phase, uint64_t seed) : m_seed(seed), m_positions(phase.size(), 0) {
  for (size_t lane = 0; lane < phase.size(); ++lane) {
    for (const Job& job : phase[lane].jobs) {
      m_entries[job.case_index].test = job.test;
      add_once(m_entries[job.case_index].lanes, lane);
    }
  }
}

void TrialPool::advance(size_t lane, size_t case_index) {
  const std::lock_guard lock(m_mutex);
  m_positions[lane] = case_index;
  std::erase_if(m_entries, [&](const auto& item) {
    const size_t index = item.first;
    const bool finished =
        std::ranges::all_of(item.second.lanes, [&](size_t user) { return m_positions[user] > index; });
    if (finished && item.second.admitted) m_held_bytes -= item.second.test->signature.bytes();
    return finished;
  });
  m_changed.notify_all();
}

std::shared_ptr<Trial> TrialPool::acquire(size_t case_index) {
  std::unique_lock lock(m_mutex);
  Entry& entry = m_entries.at(case_index);
  const Case& test = *entry.test;
  const size_t bytes = test.signature.bytes();
  m_changed.wait(lock, [&] {
    return entry.admitted || m_held_bytes + bytes <= m_budget_bytes ||
           case_index == std::ranges::min(m_positions);
  });
  if (!entry.admitted) m_held_bytes += bytes;
  entry.admitted = true;
  const size_t users = entry.lanes.size();
  lock.unlock();

  const std::lock_guard preparing(entry.preparing);
  if (!entry.trial) {
    // Linux grants any allocation and kills later, so ask first. Each worker receives its own copy.
    const size_t needed = bytes * (users + 2);
    const size_t free = bytes > kLargeBytes ? available_host_memory().value_or(SIZE_MAX) : SIZE_MAX;
    if (needed > free) {
      throw OutOfMemory(fmt::format("too large for the host's memory: it needs {} MiB, and {} MiB are free",
                                    needed >> 20, free >> 20));
    }
    entry.trial = test.prepare(m_seed, test.parameters);
  }
  return entry.trial;
}

}  // namespace fmoe
