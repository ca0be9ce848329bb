#include "harness/trial_pool.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// Smaller cases are not checked against the free memory.
constexpr size_t kLargeBytes = size_t{64} << 20;
constexpr size_t kMostEarlyBytes = size_t{16} << 20;
constexpr ptrdiff_t kCasesAhead = 16;

}  // namespace

TrialPool::TrialPool(const Phase& phase, uint64_t seed)
    : m_seed(seed), m_positions(phase.size(), 0), m_started(phase.size()), m_cases_of_lane(phase.size()) {
  for (size_t lane = 0; lane < phase.size(); ++lane) {
    for (const Job& job : phase[lane].jobs) {
      std::shared_ptr<Entry>& entry = m_entries[job.case_index];
      if (!entry) entry = std::make_shared<Entry>();
      entry->test = job.test;
      // An engine's worker may declare another.
      if (job.implementation.engine.empty())
        entry->roundings.insert(declared_rounding(job.implementation, job.test->shape));
      if (contains(entry->lanes, lane)) continue;
      entry->lanes.push_back(lane);
      m_cases_of_lane[lane].push_back(job.case_index);
    }
  }
  try {
    for (int i = 0; i < std::clamp(usable_cores() / 4, 1, 4); ++i)
      m_threads.emplace_back([this] { work_ahead(); });
  } catch (const std::system_error&) {
    // Under `ulimit -u` the lanes prepare their cases themselves.
  }
}

TrialPool::~TrialPool() {
  const std::lock_guard lock(m_mutex);
  m_stopping = true;
  m_changed.notify_all();
}

void TrialPool::advance(size_t lane, size_t case_index) {
  const std::lock_guard lock(m_mutex);
  m_started[lane] = true;
  const size_t left = std::exchange(m_positions[lane], case_index);
  if (left == case_index) return;
  for (auto it = m_entries.lower_bound(left); it != m_entries.end() && it->first < case_index;) {
    const Entry& entry = *it->second;
    const bool finished =
        std::ranges::all_of(entry.lanes, [&](size_t user) { return m_positions[user] > it->first; });
    if (finished && entry.admitted) m_held_bytes -= entry.test->signature.bytes();
    it = finished ? m_entries.erase(it) : std::next(it);
  }
  m_changed.notify_all();
}

// A lane that got no thread starts only when another has ended, so nobody may wait for it.
bool TrialPool::is_hindmost(size_t case_index) const {
  for (size_t lane = 0; lane < m_positions.size(); ++lane) {
    if (m_started[lane] && m_positions[lane] < case_index) return false;
  }
  return true;
}

std::shared_ptr<Trial> TrialPool::acquire(size_t case_index) {
  std::unique_lock lock(m_mutex);
  Entry& entry = *m_entries.at(case_index);
  const size_t bytes = entry.test->signature.bytes();
  m_changed.wait(lock, [&] {
    return entry.admitted || m_held_bytes + bytes <= m_budget_bytes || is_hindmost(case_index);
  });
  if (!entry.admitted) m_held_bytes += bytes;
  entry.admitted = true;
  lock.unlock();
  return prepare(entry);
}

std::shared_ptr<Trial> TrialPool::prepare(Entry& entry) const {
  const std::lock_guard preparing(entry.preparing);
  if (entry.trial) return entry.trial;
  const size_t bytes = entry.test->signature.bytes();
  // Linux grants any allocation and kills later, so ask first. Each worker receives its own copy.
  const size_t needed = bytes * (entry.lanes.size() + 2);
  const size_t free = bytes > kLargeBytes ? available_host_memory().value_or(SIZE_MAX) : SIZE_MAX;
  if (needed > free) {
    throw OutOfMemory(fmt::format("too large for the host's memory: it needs {} MiB, and {} MiB are free",
                                  needed >> 20, free >> 20));
  }
  return entry.trial = entry.test->prepare(m_seed, entry.test->parameters);
}

// The case that some lane will need soonest.
std::shared_ptr<TrialPool::Entry> TrialPool::take_early() {
  for (ptrdiff_t ahead = 0; ahead < kCasesAhead; ++ahead) {
    for (size_t lane = 0; lane < m_positions.size(); ++lane) {
      const auto next = std::ranges::lower_bound(m_cases_of_lane[lane], m_positions[lane]);
      if (m_cases_of_lane[lane].end() - next <= ahead) continue;
      const std::shared_ptr<Entry>& entry = m_entries.at(next[ahead]);
      if (entry->test->signature.bytes() <= kMostEarlyBytes && !std::exchange(entry->taken_early, true))
        return entry;
    }
  }
  return nullptr;
}

void TrialPool::work_ahead() {
  while (true) {
    std::shared_ptr<Entry> entry;
    std::unique_lock lock(m_mutex);
    m_changed.wait(lock, [&] { return m_stopping || (entry = take_early()); });
    if (!entry) return;
    lock.unlock();
    try {
      const std::shared_ptr<Trial> trial = prepare(*entry);
      for (const reference::Rounding rounding : entry->roundings) trial->expect(rounding);
    } catch (const std::exception&) {
      // The lane meets the same error, and reports it.
    }
  }
}

}  // namespace fmoe
