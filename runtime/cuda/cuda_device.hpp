#pragma once

#include "runtime/attachment.hpp"
#include "runtime/backend.hpp"

namespace fmoe::cuda {

DeviceList list_devices(const DeviceRequest& request);

// Makes the device's primary context current on this thread, so plug-ins that use the CUDA runtime share it.
std::unique_ptr<Device> open_device(const DeviceRequest& request);

// Uses the thread's context if that is on the device, and otherwise the primary one.
std::unique_ptr<Attachment> attach_device(const AttachRequest& request);

}  // namespace fmoe::cuda
