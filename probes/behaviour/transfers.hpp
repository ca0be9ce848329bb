#pragma once

// Copies that are checked byte for byte. They load a driver, so only a worker calls them.

#include "core/json.hpp"
#include "runtime/device.hpp"

namespace fmoe {

// Pins and touches memory in steps, until the driver refuses or `bound_mib` is reached.
Json try_pinning(Device& device, size_t bound_mib);

// Allocates and frees pinned memory, then copies fresh buffers again and again: the first may be good.
Json try_pinned_copies(Device& device);

// The best rate from pinned memory to the device, and the link as it is during the copies.
Json try_bandwidth(Device& device);

// Writes the memory of `to` from `from`, and reads it back.
Json try_peer_write(Device& from, Device& to, int to_index);

}  // namespace fmoe
