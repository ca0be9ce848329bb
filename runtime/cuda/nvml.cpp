#include "runtime/cuda/nvml.hpp"

#include "core/files.hpp"
#include "core/text.hpp"
#include "runtime/shared_library.hpp"

namespace fmoe::cuda {

namespace {

// nvmlProcessInfo_v2_t.
struct GpuProcess {
  unsigned pid;
  unsigned long long memory;
  unsigned gpu_instance;
  unsigned compute_instance;
};

// These hold a context all day and compute nothing. The kernel cuts names to 15 characters. A process of
// another container has no name here, and counts as work.
bool is_standing_service(const GpuProcess& process) {
  const std::string name = trim(try_read_file("/proc/" + std::to_string(process.pid) + "/comm").value_or(""));
  return matches_any({"nvidia-cuda-mps", "*remote-de*", "nxnode*", "dcvagent", "sunshine", "rustdesk",
                      "anydesk", "teamviewer*", "parsecd", "todesk*", "sunlogin*", "pcoip-*", "krdpserver",
                      "xrdp*", "x*vnc*", "wayvnc", "xpra", "selkies*"},
                     lower(name));
}

}  // namespace

int count_compute_processes(const std::string& uuid) {
  constexpr int kInsufficientSize = 7;
  using List = int(void*, unsigned*, GpuProcess*);
  try {
    const SharedLibrary nvml("libnvidia-ml.so.1");
    if (nvml.require<int()>("nvmlInit_v2")() != 0) return 0;
    const auto find_device = nvml.require<int(const char*, void**)>("nvmlDeviceGetHandleByUUID");
    const auto list = nvml.require<List>("nvmlDeviceGetComputeRunningProcesses_v2");
    // An MPS server computes for its clients, which have a list of their own.
    const auto list_mps_clients = nvml.find<List>("nvmlDeviceGetMPSComputeRunningProcesses_v2");
    for (const char* prefix : {"GPU-", "MIG-"}) {
      void* device = nullptr;
      if (find_device((prefix + uuid).c_str(), &device) != 0) continue;
      // With no room for entries, a list gives their number.
      unsigned count = 0;
      if (list(device, &count, nullptr) != kInsufficientSize) return 0;
      std::vector<GpuProcess> processes(count);
      if (list(device, &count, processes.data()) != 0) return static_cast<int>(processes.size());
      processes.resize(count);
      std::erase_if(processes, is_standing_service);
      unsigned clients = 0;
      if (list_mps_clients != nullptr) list_mps_clients(device, &clients, nullptr);
      return static_cast<int>(std::max<size_t>(processes.size(), clients));
    }
  } catch (const DeviceError&) {
    // Containers often have the driver without NVML.
  }
  return 0;
}

}  // namespace fmoe::cuda
