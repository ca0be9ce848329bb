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

RunResults run_tracks(std::vector<Track> tracks, const RunOptions& options);

// Adds all but the cases, once each.
void add_lane_notes(const LaneResults& more, RunResults& results);
// Once every lane has ended: adds the engines that were left out, the liberties and the eager arguments.
void complete_results(const RunOptions& options, const std::set<std::string>& devices, RunResults& results);

}  // namespace fmoe
