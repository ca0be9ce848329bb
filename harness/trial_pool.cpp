#include "harness/trial_pool.hpp"

#include <unistd.h>

#include <fmt/format.h>

#include "core/text.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// Smaller cases are not checked against the free memory.
constexpr size_t kLargeBytes = size_t{64} << 20;
constexpr size_t kMostEarlyBytes = size_t{16} << 20;
constexpr size_t kCasesAhead = 16;
constexpr int kNiceness = 10;

}  // namespace

size_t fixed_bytes(const Signature& signature) {
  size_t bytes = 0;
  for (const TensorSpec& spec : signature.fixed) bytes += spec.bytes();
  return bytes;
}

std::shared_ptr<Trial> LiveTrials::find_or_prepare(const Case& test) {
  return m_trials.find_or_make(&test, [&] { return test.prepare(m_seed, test.parameters); });
}

TrialPool::TrialPool(const Phase& phase, LiveTrials& trials)
    : m_trials(trials),
      m_positions(phase.size(), 0),
      m_started(phase.size()),
      m_cases_of_lane(phase.size()),
      m_looked_ahead(phase.size(), 0) {
  // On an idle GPU, the cores would be idle while handshakes have it or an engine is imported.
  const bool works_far_ahead =
      std::ranges::any_of(phase, [](const Lane& lane) { return lane.process || lane.may_fork; });
  if (works_far_ahead) m_most_early_bytes = std::min(m_budget_bytes / 2, size_t{8} << 30);
  for (size_t lane = 0; lane < phase.size(); ++lane) {
    for (const Job& job : phase[lane].jobs) {
      std::shared_ptr<Entry>& entry = m_entries[job.case_index];
      if (!entry) entry = std::make_shared<Entry>();
      entry->test = job.test;
      // An engine's worker may decline the case or declare another rounding, which wastes this reference.
      if (job.implementation.engine.empty() || works_far_ahead)
        entry->roundings.insert(declared_rounding(job.implementation, job.test->shape));
      if (contains(entry->lanes, lane)) continue;
      entry->lanes.push_back(lane);
      m_cases_of_lane[lane].push_back(job.case_index);
    }
  }
  try {
    for (int i = 0; i < std::clamp(usable_cores() / 4, 1, 4) * (works_far_ahead ? 2 : 1); ++i)
      m_threads.emplace_back([this, works_far_ahead] {
        // A handshake's threads must run on time. This lowers only this thread, and those that it starts.
        if (works_far_ahead) [[maybe_unused]]
          const int niceness = nice(kNiceness);
        work_ahead();
      });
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
    if (finished) m_early_bytes -= entry.early_bytes;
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
  return entry.trial = m_trials.find_or_prepare(*entry.test);
}

// The case that some lane will need soonest.
std::shared_ptr<TrialPool::Entry> TrialPool::take_early() {
  while (true) {
    std::optional<size_t> nearest;
    size_t least_ahead = m_early_bytes < m_most_early_bytes ? SIZE_MAX : kCasesAhead;
    for (size_t lane = 0; lane < m_positions.size(); ++lane) {
      const std::vector<size_t>& cases = m_cases_of_lane[lane];
      const size_t at = std::ranges::lower_bound(cases, m_positions[lane]) - cases.begin();
      size_t& next = m_looked_ahead[lane] = std::max(m_looked_ahead[lane], at);
      if (next == cases.size() || next - at >= least_ahead) continue;
      nearest = lane;
      least_ahead = next - at;
    }
    if (!nearest) return nullptr;
    const std::shared_ptr<Entry>& entry = m_entries.at(m_cases_of_lane[*nearest][m_looked_ahead[*nearest]++]);
    const Signature& signature = entry->test->signature;
    const size_t weights = fixed_bytes(signature);
    // A trial has several input sets, and their references.
    const size_t bytes =
        4 * (signature.bytes() - weights) + (m_early_weights.contains(signature.fixed_key) ? 0 : weights);
    const bool fits = signature.bytes() <= kMostEarlyBytes || m_early_bytes + bytes <= m_most_early_bytes;
    if (!fits || std::exchange(entry->taken_early, true)) continue;
    m_early_weights.insert(signature.fixed_key);
    m_early_bytes += entry->early_bytes = bytes;
    return entry;
  }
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
