#include "runtime/cuda/nvml.hpp"

#include "runtime/shared_library.hpp"

namespace fmoe::cuda {

int count_compute_processes(const std::string& uuid) {
  constexpr int kInsufficientSize = 7;
  try {
    const SharedLibrary nvml("libnvidia-ml.so.1");
    if (nvml.require<int()>("nvmlInit_v2")() != 0) return 0;
    const auto find_device = nvml.require<int(const char*, void**)>("nvmlDeviceGetHandleByUUID");
    const auto list = nvml.require<int(void*, unsigned*, void*)>("nvmlDeviceGetComputeRunningProcesses_v2");
    for (const char* prefix : {"GPU-", "MIG-"}) {
      void* device = nullptr;
      if (find_device((prefix + uuid).c_str(), &device) != 0) continue;
      // With no room for entries it returns their number, which spares us the changing entry layout.
      unsigned count = 0;
      return list(device, &count, nullptr) == kInsufficientSize ? static_cast<int>(count) : 0;
    }
  } catch (const DeviceError&) {
    // Containers often have the driver without NVML.
  }
  return 0;
}

}  // namespace fmoe::cuda
