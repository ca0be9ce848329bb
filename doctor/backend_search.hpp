#pragma once

#include "harness/layer_kinds.hpp"
#include "selection/record.hpp"

namespace fmoe {

struct SearchResults {
  std::vector<Served> served;
  std::vector<CaseResult> cases;
  Footprint footprint;
  bool wedged = false;
};

// Checks what the command would run on one device. If that fails, or `earlier` holds a failure of it that
// still stands, tries the engine's other back ends until one passes, and then eager mode.
SearchResults search_backends(const ServeCommand& command, const BlockTrials& trials, const Target& target,
                              const RunOptions& options, const std::vector<Outcome>& earlier,
                              LayerWorker& worker);

}  // namespace fmoe
