#pragma once

// Opens back ends by name. This loads drivers and compilers, so only workers and benchmarks call it.

#include "runtime/device.hpp"

namespace fmoe {

struct DeviceRequest {
  std::string backend;
  int index = 0;
  std::string
      like;  // The AMD target that the cpu back end emulates. Empty for NVIDIA's wave and matrix units.
  std::string library;                 // The HIP runtime.
  std::vector<std::string> compilers;  // Run-time compiler libraries, best first.
  std::string cache_directory;         // Empty for no cache.
  bool only_lists = false;  // No device will be opened, so it need not be known whether one is busy.
};

struct DeviceList {
  std::string api_version;
  std::vector<DeviceInfo> devices;
  std::string error;  // Why there is no device, if a version is known nonetheless.
  bool too_old = false;
};

// Creates no context.
DeviceList list_devices(const DeviceRequest& request);

std::unique_ptr<Device> open_device(const DeviceRequest& request);

// "cuda" for sm_90, "hip" for gfx942, and nothing for what is no target's name.
std::optional<std::string> backend_of_target(const std::string& target);

// With no device. Returns the compiler's name. Throws Unsupported if it says that it lacks the
// target.
std::string compile_for(const std::string& target, const std::string& compiler, const Program& program,
                        const std::string& cache_directory);

}  // namespace fmoe
