#include "harness/merger.hpp"

namespace fmoe {

Merger::Merger(const RunOptions& options) {
  for (const Implementation& one : known_implementations(options)) m_ranks.emplace(one.key(), m_ranks.size());
}

void Merger::add(const Job& job, const std::string& variant, bool is_shared, const CaseResult& result) {
  add({{result.device, job.case_index, m_ranks.at(job.implementation.key()), job.mode},
       variant,
       result,
       is_shared});
}

void Merger::add(const Entry& entry) {
  const std::lock_guard lock(m_mutex);
  const CaseResult& result = entry.result;
  if (entry.is_shared && result.failed()) m_shared_failures.push_back(entry);
  Repeats& repeats = m_repeats[entry.key];
  repeats.calls += result.calls;
  repeats.seconds += result.seconds;
  // Turning graphs off helps only if every failure was inside one.
  repeats.failed_eagerly = repeats.failed_eagerly || (result.failed() && !result.in_graph);
  if (result.status == Status::pass) repeats.passed_in.insert(entry.variant);
  if (repeats.worst.result.id.empty() || result.status > repeats.worst.result.status) repeats.worst = entry;
}

std::vector<Merger::Entry> Merger::withdraw_shared(const std::string& device) {
  const std::lock_guard lock(m_mutex);
  // A case's repeats are all shared, or none is.
  std::erase_if(m_repeats, [&](const auto& repeats) {
    return repeats.second.worst.is_shared && repeats.second.worst.result.device == device;
  });
  std::vector<Entry> failures = m_shared_failures;
  std::erase_if(failures, [&](const Entry& entry) { return entry.result.device != device; });
  return failures;
}

std::vector<CaseResult> Merger::cases() const {
  const std::lock_guard lock(m_mutex);
  std::vector<CaseResult> cases;
  for (const auto& [key, repeats] : m_repeats) {
    CaseResult& result = cases.emplace_back(repeats.worst.result);
    result.calls = repeats.calls;
    result.seconds = repeats.seconds;
    result.in_graph = result.failed() && !repeats.failed_eagerly;
    if (result.failed() && repeats.passed_in.contains(repeats.worst.variant)) result.intermittent = true;
  }
  return cases;
}

}  // namespace fmoe
