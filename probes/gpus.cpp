#include "probes/gpus.hpp"

#include "core/text.hpp"

namespace fmoe {
namespace {

std::string text_of(const fs::path& path) { return trim(try_read_file(path).value_or("")); }

bool is_there(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

bool is_ours(const fs::path& pci_device, const char* vendor, const char* kind) {
  // A GPU bound to vfio belongs to a virtual machine.
  std::error_code error;
  return text_of(pci_device / "vendor") == vendor && text_of(pci_device / "class").starts_with(kind) &&
         fs::read_symlink(pci_device / "driver", error).filename() != "vfio-pci";
}

bool is_nvidia_gpu(const fs::path& pci_device) { return is_ours(pci_device, "0x10de", "0x03"); }

// Instinct cards. Any AMD desktop has a display controller, which need not mean ROCm.
bool is_amd_accelerator(const fs::path& pci_device) {
  return is_ours(pci_device, "0x1002", "0x12") || is_ours(pci_device, "0x1002", "0x0380");
}

}  // namespace

FMOE_DEFINE_JSON(GpuFacts, nvidia_driver, nvidia_gpus, nvidia_present, amd_present, amd_driver, amd_gpus)

GpuFacts probe_gpus(const fs::path& root) {
  GpuFacts facts{.nvidia_driver = text_of(root / "sys/module/nvidia/version")};
  if (facts.nvidia_driver.empty()) {
    facts.nvidia_driver = read_field(root / "proc/driver/nvidia/version", "NVRM version", ':').value_or("");
  }
  for (const fs::path& gpu : list_directory(root / "proc/driver/nvidia/gpus")) {
    // The folder's `information` file wakes the GPU, which takes seconds without persistence mode.
    facts.nvidia_gpus.push_back(gpu.filename());
  }
  facts.nvidia_present = !list_directory(root / "dev", "nvidia[0-9]*").empty() ||
                         !facts.nvidia_gpus.empty() ||
                         std::ranges::any_of(list_directory(root / "sys/bus/pci/devices"), is_nvidia_gpu);
  facts.amd_driver = text_of(root / "sys/module/amdgpu/version");
  for (const fs::path& node : list_directory(root / "sys/class/kfd/kfd/topology/nodes")) {
    const auto property = [&](const char* key) {
      return read_field(node / "properties", key, ' ').value_or("0");
    };
    // Processors are nodes too.
    if (property("gfx_target_version") != "0")
      facts.amd_gpus.push_back(property("gfx_target_version") + " at " + property("location_id"));
  }
  facts.amd_present = is_there(root / "dev/kfd") || !facts.amd_gpus.empty() ||
                      std::ranges::any_of(list_directory(root / "sys/bus/pci/devices"), is_amd_accelerator);
  return facts;
}

bool is_small_integrated_gpu(const std::string& target) {
  return contains(
      std::array{"gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1037", "gfx1103"},
      target);
}

Variables device_masks() {
  Variables masks = process_variables();
  std::erase_if(masks, [](const auto& item) {
    constexpr std::array kNames = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES",
                                   "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"};
    return !contains(kNames, item.first);
  });
  return masks;
}

bool hides_all_devices(const Variables& masks, const std::string& backend) {
  return std::ranges::any_of(masks, [&](const auto& item) {
    // HIP reads CUDA's variable only in place of its own.
    const bool superseded = backend == "hip" && masks.contains("HIP_VISIBLE_DEVICES");
    const bool applies = item.first == "CUDA_VISIBLE_DEVICES"
                             ? !superseded
                             : backend == "hip" && item.first.ends_with("_DEVICES");
    const std::string value = trim(item.second);
    // Slurm writes NoDevFiles for a job without GPUs. Any other bad value is a mistake to report.
    return applies && (value.empty() || value.starts_with("-1") || value == "NoDevFiles");
  });
}

}  // namespace fmoe
