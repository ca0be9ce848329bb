#pragma once

#include "harness/plan.hpp"

namespace fmoe {

struct RunResults {
  std::vector<CaseResult> cases;  // One for each device and case id, with repeats merged.
  std::vector<Finding> findings;
  std::vector<std::string> wedged_devices;
};

RunResults run_tracks(std::vector<Track> tracks, const RunOptions& options);

}  // namespace fmoe
