#pragma once

#include "harness/plan.hpp"
#include "harness/unrun.hpp"
#include "spec/footprint.hpp"

namespace fmoe {

struct RunResults {
  std::vector<CaseResult> cases;  // One for each device and case id, with repeats merged.
  std::vector<Finding> findings;
  std::vector<std::string> wedged_devices;
  std::map<std::string, std::vector<std::string>> liberties;  // By Implementation::key, over its cases.
  Footprint footprint;
  std::vector<Unrun> unrun;
  // known_implementations, with the `eager_arguments` that each installed engine's own parser took.
  std::vector<Implementation> implementations;
};

RunResults run_tracks(std::vector<Track> tracks, const RunOptions& options);

}  // namespace fmoe
