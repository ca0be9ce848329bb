#include "harness/hunt_log.hpp"

namespace fmoe {
namespace {

constexpr size_t kMostListedPasses = 20'000;
constexpr size_t kMostHuntFailures = 2'000;
constexpr size_t kRememberedCases = 24;

// Crashes and time-outs count with wrong answers.
Status listed_as(const CaseResult& result) { return result.failed() ? Status::fail : result.status; }

}  // namespace

HuntLog::HuntLog(const RunOptions& options, HuntBudget budget, size_t implementations)
    : m_options(options),
      m_budget(std::move(budget)),
      m_room(kMostListedPasses / std::max<size_t>(implementations, 1)) {
  for (const CaseResult& failure : options.earlier_failures) m_standing.insert(failure.id);
}

void HuntLog::add(CaseResult result) {
  std::deque<std::string>& latest = m_latest[result.impl];
  if (result.failed()) result.came_after.assign(latest.begin(), latest.end());
  if (result.status != Status::skip) latest.push_back(result.id);
  if (latest.size() > kRememberedCases) latest.pop_front();
  // The worker is gone, and all that it kept.
  if (result.failed() && result.status != Status::fail) latest.clear();

  const size_t earlier = m_counts[result.op + "/" + result.impl][listed_as(result)]++;
  if (const auto place = m_places.find(result.id); place != m_places.end()) {
    CaseResult& known = cases[place->second];
    const bool varies = known.intermittent || (known.failed() && result.status == Status::pass) ||
                        (result.failed() && known.status == Status::pass);
    const bool failed_eagerly = (known.failed() && !known.in_graph) || (result.failed() && !result.in_graph);
    if (result.status > known.status) known = std::move(result);
    known.intermittent = known.intermittent || varies;
    known.in_graph = known.in_graph && !failed_eagerly;
  } else if (result.failed() || earlier < m_room || m_standing.contains(result.id)) {
    m_places.emplace(result.id, cases.size());
    cases.push_back(std::move(result));
  } else if (result.status == Status::pass) {
    ++unlisted_passes;
  }
}

void HuntLog::count_case(const std::string& what) {
  if (m_drawn++ == 0) m_start = Clock::now();
  if (!m_options.progress || is_over()) return;
  if (m_budget.seconds) {
    const auto spent = std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - m_start);
    m_options.progress(spent.count(), static_cast<size_t>(*m_budget.seconds), "s: " + what);
  } else {
    m_options.progress(m_drawn, m_budget.cases.value_or(0), what);
  }
}

bool HuntLog::is_over() const {
  if (m_budget.is_interrupted() || m_drawn >= m_budget.cases.value_or(SIZE_MAX)) return true;
  return m_drawn > 0 && m_budget.seconds &&
         std::chrono::duration<double>(Clock::now() - m_start).count() >= *m_budget.seconds;
}

bool HuntLog::has_given_up_on(const std::string& implementation_key) const {
  const auto counts = m_counts.find(implementation_key);
  if (counts == m_counts.end() || !counts->second.contains(Status::fail)) return false;
  return m_options.stop_at_first_failure || counts->second.at(Status::fail) >= kMostHuntFailures;
}

}  // namespace fmoe
