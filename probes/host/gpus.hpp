#pragma once

#include "probes/host/installation.hpp"
#include "spec/report.hpp"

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

GpuFacts probe_gpus(const Tree& tree);

struct PciDevice {
  fs::path path;
  std::string vendor;  // "nvidia" or "amd".
  std::string kind;    // Its class, such as 0x030200.

  bool is_gpu() const { return kind.starts_with("0x03") || kind.starts_with("0x12"); }
};

// Those of either vendor that no virtual machine has taken.
std::vector<PciDevice> pci_devices(const Tree& tree);

// The GPUs' folders in the kernel's topology, in order. Processors are nodes too, and are left out.
std::vector<fs::path> kfd_gpu_nodes(const Tree& tree);
std::optional<int64_t> kfd_property(const Tree& tree, const fs::path& node, const char* key);

// Nodes whose properties the kernel refuses to show, as it does for a GPU that a container was not given.
size_t denied_kfd_nodes(const Tree& tree);

// WSL offers every vendor's GPU as /dev/dxg, with no /dev/kfd, and brings a libcuda only for NVIDIA's.
bool has_other_gpu_under_wsl(const Tree& tree);

// The GPU of a desktop or older laptop processor. No property says so, only its target.
bool is_small_integrated_gpu(const std::string& target);

// The variables that choose and order the visible devices.
Variables device_masks(const Variables& all = process_variables());

// Whether an entry of a mask hides the devices from there on, on purpose. Any other bad one is a mistake.
bool ends_mask(const std::string& entry);
// The variable that hides every device on purpose, if one does.
std::optional<std::string> hiding_mask(const Variables& masks, const std::string& backend);

FMOE_DECLARE_JSON(GpuFacts);

}  // namespace fmoe
