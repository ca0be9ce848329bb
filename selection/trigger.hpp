#pragma once

// What sets some failures apart from the passes of the same implementation, judged from their ids alone.

#include "spec/report.hpp"

namespace fmoe {

struct Trigger {
  std::string where;  // Such as "T is 641 to 1021, and ids is skewed". Empty for the failures that fit none.
  std::vector<const CaseResult*> failures;
  size_t passed_there = 0;
};

// Every failure is in exactly one. A condition is named only where chance would hardly give it, so a few
// failures, or failures everywhere, make one group with none.
std::vector<Trigger> find_triggers(const std::vector<const CaseResult*>& failures,
                                   const std::vector<const CaseResult*>& passes);

}  // namespace fmoe
