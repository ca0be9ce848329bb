#pragma once

#include "runtime/attachment.hpp"
#include "runtime/backend.hpp"

namespace fmoe::hip {

// A runtime that loads and then cannot be used still reports its version.
DeviceList list_devices(const std::string& library);

std::unique_ptr<Device> open_device(const DeviceRequest& request);

std::unique_ptr<Attachment> attach_device(const AttachRequest& request);

}  // namespace fmoe::hip
