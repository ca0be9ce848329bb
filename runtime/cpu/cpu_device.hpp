#pragma once

#include "runtime/device.hpp"

namespace fmoe::cpu {

// A GPU emulated on the host. Each stream is a thread, so launches are really asynchronous.
std::unique_ptr<Device> open_device(int wave);

}  // namespace fmoe::cpu
