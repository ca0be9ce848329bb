#pragma once

#include "runtime/device.hpp"

namespace fmoe {

enum class RuntimeFault {
  none,
  replay_drops_node,
  replay_reverses_nodes,
  replay_stale_input,
  replay_does_nothing,
  reads_node_parameters_late,  // No fault by itself: ROCm before 10 does so.
};

// Wraps a stream of any back end, so that its graphs misbehave as those of a broken runtime do.
std::unique_ptr<Stream> plant_fault(std::unique_ptr<Stream> stream, RuntimeFault fault);

}  // namespace fmoe
