#pragma once

#include "runtime/backend.hpp"

namespace fmoe::cuda {

DeviceList list_devices();

// Makes the device's primary context current on this thread, so plug-ins that use the CUDA runtime share it.
std::unique_ptr<Device> open_device(const DeviceRequest& request);

}  // namespace fmoe::cuda
