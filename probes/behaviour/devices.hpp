#pragma once

#include "core/json.hpp"

namespace fmoe {

struct DeviceTrials {
  std::string backend;
  std::string library;  // The HIP runtime.
  std::vector<int> indices;
  size_t pin_bound_mib = 0;
  double timeout_seconds = 0;
};

// {"devices": [...], "peers": [...]}: pinned memory on each device, and a write between each pair. It
// launches no kernel. A worker that crashes or hangs is a fact like any other.
Json try_devices(const DeviceTrials& trials);

}  // namespace fmoe
