#pragma once

#include <deque>
#include <set>

#include "core/deadline.hpp"
#include "harness/run_options.hpp"

namespace fmoe {

// The results of one stream of random cases, and whether it goes on. A hunt can run for days, so what it
// keeps is bounded.
class HuntLog {
 public:
  // `implementations` is how many share the room for passes.
  HuntLog(const RunOptions& options, HuntBudget budget, size_t implementations);

  // A case that comes again has one entry, which a failure wins.
  void add(CaseResult result);
  // After a drawn case has run, in all of its modes. The clock starts after the first, so that a slow import
  // does not use up the budget.
  void count_case(const std::string& what);

  bool is_over() const;
  // Whether the implementation has failed so often, or --fail-fast once, that it gets no more cases.
  bool has_given_up_on(const std::string& implementation_key) const;

  std::vector<CaseResult> cases;  // In the order that they first ran.
  size_t unlisted_passes = 0;

 private:
  const RunOptions& m_options;
  HuntBudget m_budget;
  size_t m_room;  // For the passes of each implementation, and as many skips.
  size_t m_drawn = 0;
  Clock::time_point m_start;
  std::set<std::string> m_standing;                          // A pass of one of these is always listed.
  std::map<std::string, size_t> m_places;                    // By id.
  std::map<std::string, std::map<Status, size_t>> m_counts;  // By Implementation::key.
  std::map<std::string, std::deque<std::string>> m_latest;   // Ids, by the implementation's name.
};

}  // namespace fmoe
