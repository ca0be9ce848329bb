#pragma once

#include "suites/harness/plan.hpp"

namespace fmoe {

struct RunResults {
  std::vector<CaseResult> cases;  // One for each device and case id, with repeats merged.
  std::vector<Finding> findings;
  std::vector<std::string> wedged_devices;
};

RunResults run_phases(const std::vector<Phase>& phases, const RunOptions& options);

// What passed for the implementations selected on that device.
Coverage coverage_of(const std::string& device, const std::vector<CaseResult>& cases,
                     const std::vector<Choice>& selection);

}  // namespace fmoe
