#include <numeric>

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/driver_library.hpp"
#include "probes/facts/facts.hpp"
#include "probes/facts/masks.hpp"
#include "probes/facts/nvidia_targets.hpp"

namespace fmoe {
namespace {

// Reading this file wakes the GPU, which takes seconds without persistence mode.
std::optional<std::string> gpu_information(const Tree& tree, const Json& gpu, const char* key) {
  return tree.field("/proc/driver/nvidia/gpus" / fs::path(gpu.at("address")) / "information", key, ':');
}

Json nvidia_gpus(const Tree& tree, const Host& host, const Json& pci) {
  std::map<std::string, std::string> devices;
  for (const std::string& address : host.gpus.nvidia_gpus) devices[address];
  for (const Json& gpu : pci.at("gpus")) {
    const bool is_driven = host.gpus.nvidia_gpus.empty() || devices.contains(gpu["address"]);
    if (gpu["vendor"] == "nvidia" && is_driven) devices[gpu["address"]] = gpu.value("device", "");
  }
  Json gpus = Json::array();
  for (const auto& [address, id] : devices) {
    Json gpu = {{"address", address}, {"visible", false}};
    set_if_known(gpu, "target", target_of_pci_device(id));
    if (!gpu.contains("target") || !tree.is_this_host())
      set_if_known(gpu, "model", gpu_information(tree, gpu, "Model"));
    set_if_known(gpu, "target", target_of_model(gpu.value("model", "")));
    gpus.push_back(gpu);
  }
  return gpus;
}

void add_nvidia_visibility(const Installation& installation, size_t nodes, Json& facts) {
  Json& gpus = facts["gpus"];
  // In a container, files do not say which of the host's GPUs its few nodes are.
  const bool is_whole = nodes == gpus.size();
  std::vector<size_t> devices(nodes > 0 ? nodes : gpus.size());
  std::iota(devices.begin(), devices.end(), 0);
  const auto has_serial = [&](size_t device, const std::string& entry) -> std::optional<bool> {
    const auto serial =
        is_whole ? gpu_information(installation.tree, gpus[device], "GPU UUID") : std::nullopt;
    return serial && !contains(*serial, '?') ? std::optional(serial->starts_with(entry)) : std::nullopt;
  };
  const auto mask = installation.variable("CUDA_VISIBLE_DEVICES");
  if (mask && !devices.empty()) apply_mask("CUDA_VISIBLE_DEVICES", *mask, devices, has_serial, facts);
  if (mask && !devices.empty() && repeats_an_entry(*mask)) facts["repeating_mask"] = *mask;
  // By default CUDA numbers the fastest first, so in a mixed host an index names no address.
  const bool are_alike = std::ranges::all_of(
      gpus, [&](const Json& gpu) { return gpu.value("target", "") == gpus[0].value("target", ""); });
  const bool is_ordered =
      is_whole && (are_alike || installation.variable("CUDA_DEVICE_ORDER") == "PCI_BUS_ID");
  const bool sees_all = nodes <= gpus.size() && devices.size() == gpus.size();
  for (size_t i = 0; i < gpus.size(); ++i) {
    if (is_ordered || sees_all || devices.empty()) {
      gpus[i]["visible"] = contains(devices, i);
    } else {
      gpus[i]["visible"] = are_alike ? Json(true) : Json();
    }
  }
}

// It is a package on the host, whose version must be the driver's.
Json fabric_manager_facts(const Tree& tree) {
  Json facts = {{"installed", tree.exists("/usr/bin/nv-fabricmanager")}};
  const Json version =
      tree.summarise("fabric manager in", "/var/lib/dpkg/status", [](const fs::path& file) -> Json {
        const std::string status = "\n" + read_file(file);
        for (size_t at = 0; (at = status.find("\nPackage: nvidia-fabricmanager", at)) != std::string::npos;
             ++at) {
          const std::string entry = status.substr(at, status.find("\n\n", at + 1) - at);
          const std::string text = field_of(entry, "Version", ':').value_or("");
          if (field_of(entry, "Status", ':').value_or("").ends_with("ok installed"))
            return text.substr(0, text.find('-'));
        }
        return nullptr;
      });
  if (version.is_string()) facts.update({{"installed", true}, {"version", version}});
  return facts;
}

void add_driver_facts(const Installation& installation, const Host& host, Json& facts) {
  const std::string& module = host.gpus.nvidia_driver;
  if (!module.empty()) facts["kernel_module"] = facts["usable_driver"] = module;
  // Some programs open the unversioned name.
  if (const auto unversioned = resolve_library(installation, "libcuda.so"))
    facts["libcuda_so"] = libcuda_facts(*unversioned);
  const std::optional<LoadedLibrary> library = resolve_library(installation, "libcuda.so.1");
  if (!library) return;
  const Json libcuda = facts["libcuda"] = libcuda_facts(*library);
  const bool forward = libcuda["compat"] && !module.empty() &&
                       Version::parse(libcuda.value("version", "")) > Version::parse(module);
  facts["forward_compatible"] = forward;
  if (module.empty() && libcuda.contains("version")) facts["usable_driver"] = libcuda["version"];
  if (!forward) return;
  facts["usable_driver"] = libcuda["version"];
  if (!facts["gpus"].empty())
    set_if_known(facts, "model", gpu_information(installation.tree, facts["gpus"][0], "Model"));
}

}  // namespace

Json nvidia_facts(const Installation& installation, const Host& host, const Json& pci) {
  const Tree& tree = installation.tree;
  Json facts = {{"gpus", nvidia_gpus(tree, host, pci)}};
  const size_t nodes = tree.list("/dev", "nvidia[0-9]*").size();
  // WSL reaches every vendor's GPU through one node, and brings a libcuda only for NVIDIA's.
  const bool through_wsl = tree.exists("/dev/dxg") && tree.exists("/usr/lib/wsl/lib/libcuda.so.1");
  facts["gpu_count"] = nodes > 0 ? nodes : std::max<size_t>(facts["gpus"].size(), through_wsl ? 1 : 0);
  facts["device_nodes"] = (nodes > 0 && tree.exists("/dev/nvidiactl")) || through_wsl;
  facts["module_loaded"] = tree.exists("/proc/driver/nvidia") || tree.exists("/sys/module/nvidia");
  add_nvidia_visibility(installation, nodes, facts);
  add_driver_facts(installation, host, facts);
  set_if_known(facts, "ptx_isa", ptx_isa_of_driver(facts.value("usable_driver", "")));
  facts["nvswitches"] =
      std::max(pci["nvswitches"].get<size_t>(), tree.list("/dev", "nvidia-nvswitch[0-9]*").size());
  if (facts["nvswitches"] > 0) facts["fabric_manager"] = fabric_manager_facts(tree);
  return facts;
}

}  // namespace fmoe
