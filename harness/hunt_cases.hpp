#pragma once

#include <deque>

#include "harness/plan.hpp"
#include "suites/hunt/episodes.hpp"

namespace fmoe {

// The endless stream of random cases for some implementations. It follows from the seed, the filters and the
// implementations alone, and never from the clock. The operations take turns, an episode each.
class HuntCases {
 public:
  // `pace` is for the operations that have device code.
  HuntCases(std::vector<Implementation> implementations, Pace pace, const RunOptions& options);

  // Nothing once no implementation is left.
  std::optional<Case> next();
  // What the filters leave of that case, for the implementations that take it.
  std::vector<Job> jobs_of(const Case& test) const;

  void retire(const std::string& implementation_key);
  // Those that are not retired, and that the filters leave some case.
  const std::vector<Implementation>& implementations() const { return m_implementations; }

 private:
  Pace pace_of(const std::string& op) const;
  bool filters_leave(const Implementation& implementation, const std::string& parameters) const;
  // Empty when very many draws give the implementation no case.
  std::vector<Case> episode_for(const Implementation& implementation, Random& random) const;

  std::vector<Implementation> m_implementations;
  Pace m_pace;
  const RunOptions& m_options;
  Random m_random;
  std::vector<std::string> m_waiting_ops;
  std::deque<Case> m_episode;
};

}  // namespace fmoe
