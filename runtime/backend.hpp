#pragma once

// Opens back ends by name. This loads drivers and compilers, so only workers and benchmarks call it.

#include "runtime/device.hpp"

namespace fmoe {

struct DeviceRequest {
  std::string backend;
  int index = 0;
  int wave = 32;                       // The cpu back end emulates 32 or 64.
  std::vector<std::string> compilers;  // Run-time compiler libraries, best first.
  std::string cache_directory;         // Empty for no cache.
};

struct DeviceList {
  std::string api_version;
  std::vector<DeviceInfo> devices;
};

// Creates no context.
DeviceList list_devices(const std::string& backend);

std::unique_ptr<Device> open_device(const DeviceRequest& request);

}  // namespace fmoe
