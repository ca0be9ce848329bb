#pragma once

#include "core/json.hpp"
#include "runtime/device.hpp"

namespace fmoe {

// What this process holds now: host_bytes, device_bytes, threads and descriptors.
Json measure_usage(Device& device);

}  // namespace fmoe
