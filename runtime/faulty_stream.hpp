#pragma once

#include "runtime/device.hpp"

namespace fmoe {

enum class RuntimeFault {
  none,
  replay_drops_node,
  replay_reverses_nodes,
  replay_stale_input,
  replay_does_nothing
};

// Wraps a stream of any back end, so that its graphs misbehave as those of a broken runtime do.
std::unique_ptr<Stream> plant_fault(std::unique_ptr<Stream> stream, RuntimeFault fault);

}  // namespace fmoe
