#pragma once

#include "harness/lane.hpp"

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
  // Only from a hunt.
  size_t unlisted_passes = 0;
  std::vector<std::pair<std::string, std::string>> given_up;  // A device, and an implementation's key.
};

// Plans the cases and runs them. Lanes that share a process cannot tell whose a fault is, so at the first
// failure or obstacle there, the device's own kernels start again in separate workers, whose results count.
// It empties `warm`, whose processes end with their last lanes.
RunResults run_cases(const std::vector<Target>& targets, const RunOptions& options,
                     WarmProcesses* warm = nullptr);

// Adds all but the cases, once each.
void add_lane_notes(const LaneResults& more, RunResults& results);
// Once every lane has ended: adds the engines that were left out, the liberties and the eager arguments.
void complete_results(const RunOptions& options, const std::set<std::string>& devices, RunResults& results);

}  // namespace fmoe
