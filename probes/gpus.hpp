#pragma once

#include "core/files.hpp"
#include "core/report.hpp"

namespace fmoe {

// What files say about the GPUs, with no driver loaded.
struct GpuFacts {
  std::string nvidia_driver;  // The loaded kernel module's version.
  std::vector<std::string> nvidia_gpus;
  bool nvidia_present = false;  // On the bus or in /dev, whether or not a driver works.
  bool amd_present = false;
  std::string amd_driver;             // Empty for the kernel's own amdgpu, which has no version.
  std::vector<std::string> amd_gpus;  // Each one's target version and location.
};

GpuFacts probe_gpus(const fs::path& root);

// The GPU of a desktop or older laptop processor. No property says so, only its target.
bool is_small_integrated_gpu(const std::string& target);

// The variables that choose and order the visible devices.
Variables device_masks();

bool hides_all_devices(const Variables& masks, const std::string& backend);

FMOE_DECLARE_JSON(GpuFacts);

}  // namespace fmoe
