#include "probes/host/gpus.hpp"

#include <cstring>

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

std::string nvidia_module_version(const Tree& tree) {
  for (const char* file : {"/sys/module/nvidia/version", "/proc/driver/nvidia/version"}) {
    // The open and closed modules word the first line differently. The version is its first word of digits
    // and dots.
    const std::vector<std::string> lines = tree.lines(file, "?*");
    for (const std::string& word : split(lines.empty() ? "" : lines.front(), ' ')) {
      if (glob_match("[0-9]*.[0-9]*", word) && word.size() < 20 &&
          word.find_first_not_of("0123456789.") == std::string::npos)
        return word;
    }
    if (const auto found = tree.resolve(file)) tree.mark_unknown(*found, "it holds no version");
  }
  return "";
}

}  // namespace

FMOE_DEFINE_JSON(GpuFacts, nvidia_driver, nvidia_gpus, nvidia_present, amd_present, amd_driver, amd_gpus)

std::vector<PciDevice> pci_devices(const Tree& tree) {
  std::vector<PciDevice> devices;
  for (const fs::path& device : tree.list("/sys/bus/pci/devices")) {
    const std::string vendor = tree.read(device / "vendor").value_or("");
    if (!vendor.empty() && !glob_match("0x????", vendor))
      tree.mark_unknown(device / "vendor", "it holds no vendor id");
    if ((vendor == "0x10de" || vendor == "0x1002") &&
        tree.resolve(device / "driver").value_or("").filename() != "vfio-pci")
      devices.push_back(
          {device, vendor == "0x10de" ? "nvidia" : "amd", tree.read(device / "class").value_or("")});
  }
  return devices;
}

std::optional<int64_t> kfd_property(const Tree& tree, const fs::path& node, const char* key) {
  return leading_integer(tree.field(node / "properties", key, ' '));
}

std::vector<fs::path> kfd_gpu_nodes(const Tree& tree) {
  std::vector<fs::path> nodes = tree.list("/sys/class/kfd/kfd/topology/nodes");
  std::erase_if(nodes, [&](const fs::path& node) {
    const std::optional<int64_t> version = kfd_property(tree, node, "gfx_target_version");
    if (!version) tree.mark_unknown(node / "properties", "it has no gfx_target_version");
    return version.value_or(0) <= 0;
  });
  return nodes;
}

size_t denied_kfd_nodes(const Tree& tree) {
  return std::ranges::count_if(tree.list("/sys/class/kfd/kfd/topology/nodes"), [&](const fs::path& node) {
    if (kfd_property(tree, node, "gfx_target_version")) return false;
    const auto reason = tree.unknown().find(tree.resolve(node / "properties").value_or(""));
    return reason != tree.unknown().end() &&
           (reason->second == std::strerror(EPERM) || reason->second == std::strerror(EACCES));
  });
}

bool has_other_gpu_under_wsl(const Tree& tree) {
  return tree.exists("/dev/dxg") && !tree.exists("/dev/kfd") && !tree.exists("/usr/lib/wsl/lib/libcuda.so.1");
}

GpuFacts probe_gpus(const Tree& tree) {
  GpuFacts facts{.nvidia_driver = nvidia_module_version(tree),
                 .amd_driver = tree.read("/sys/module/amdgpu/version").value_or("")};
  for (const fs::path& gpu : tree.list("/proc/driver/nvidia/gpus"))
    facts.nvidia_gpus.push_back(gpu.filename());
  for (const fs::path& node : kfd_gpu_nodes(tree)) {
    facts.amd_gpus.push_back(fmt::format("{} at {}",
                                         kfd_property(tree, node, "gfx_target_version").value_or(0),
                                         kfd_property(tree, node, "location_id").value_or(0)));
  }
  facts.nvidia_present = !tree.list("/dev", "nvidia[0-9]*").empty() || !facts.nvidia_gpus.empty();
  facts.amd_present = tree.exists("/dev/kfd") || !facts.amd_gpus.empty();
  // A server's bus has hundreds of devices, so it is read only for a GPU with no driver.
  if (facts.nvidia_present) return facts;
  for (const PciDevice& device : pci_devices(tree)) {
    facts.nvidia_present = facts.nvidia_present || (device.vendor == "nvidia" && device.is_gpu());
    // Instinct cards. Any AMD desktop has a display controller, which need not mean ROCm.
    facts.amd_present =
        facts.amd_present || (device.vendor == "amd" && matches_any({"0x12*", "0x0380*"}, device.kind));
  }
  return facts;
}

bool is_small_integrated_gpu(const std::string& target) {
  return contains(
      std::array{"gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1037", "gfx1103"},
      target);
}

Variables device_masks(const Variables& all) {
  Variables masks = all;
  std::erase_if(masks, [](const auto& item) {
    constexpr std::array kNames = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES",
                                   "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"};
    return !contains(kNames, item.first);
  });
  return masks;
}

bool ends_mask(const std::string& entry) {
  // Slurm writes NoDevFiles for a job without GPUs.
  return entry.empty() || entry.starts_with("-1") || entry == "NoDevFiles";
}

std::optional<std::string> hiding_mask(const Variables& masks, const std::string& backend) {
  const auto mask = std::ranges::find_if(masks, [&](const auto& item) {
    // HIP reads CUDA's variable only in place of its own.
    const bool superseded = backend == "hip" && masks.contains("HIP_VISIBLE_DEVICES");
    const bool applies = item.first == "CUDA_VISIBLE_DEVICES"
                             ? !superseded
                             : backend == "hip" && item.first.ends_with("_DEVICES");
    return applies && ends_mask(trim(item.second));
  });
  return mask == masks.end() ? std::nullopt : std::optional(mask->first);
}

}  // namespace fmoe
