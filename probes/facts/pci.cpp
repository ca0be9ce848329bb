#include "probes/facts/pci.hpp"

#include "probes/facts/facts.hpp"
#include "probes/facts/nvidia_targets.hpp"
#include "probes/host/gpus.hpp"

namespace fmoe {
namespace {

// In GT/s, from text such as "16.0 GT/s PCIe". Zero when it is unknown.
double link_speed(const Tree& tree, const fs::path& file) {
  const double speed = std::strtod(tree.read(file).value_or("").c_str(), nullptr);
  return speed >= 1 && speed <= 1000 ? speed : 0;
}

// Virtual and sleeping devices read 0, 63 or 255.
std::optional<int64_t> link_width(const Tree& tree, const fs::path& file) {
  const std::optional<int64_t> lanes = tree.number(file);
  return lanes >= 1 && lanes <= 32 ? lanes : std::nullopt;
}

}  // namespace

// A Radeon's own link, behind its two bridges, hides a narrower one upstream.
Json link_facts(const Tree& tree, const fs::path& device) {
  Json facts = Json::object();
  // A GB10 shares its processor's memory, and its link is a placeholder that carries no data.
  if (tree.read(device / "vendor") == "0x10de" &&
      target_of_pci_device(tree.read(device / "device").value_or("")) == "sm_121")
    return facts;
  const auto keep_least = [&](const char* name, auto value) {
    const bool is_less = value > 0 && (!facts.contains(name) || facts[name] >= value);
    if (is_less) facts[name] = value;
    return is_less;
  };
  set_if_known(facts, "most_lanes", link_width(tree, device / "max_link_width"));
  for (fs::path port = tree.resolve(device).value_or("/"); port != "/"; port = port.parent_path()) {
    if (keep_least("lanes", link_width(tree, port / "current_link_width").value_or(0)))
      facts["narrowest_port"] = port.filename();
    if (keep_least("speed", link_speed(tree, port / "current_link_speed")))
      facts["slowest_port"] = port.filename();
    keep_least("supported_lanes", link_width(tree, port / "max_link_width").value_or(0));
    keep_least("supported_speed", link_speed(tree, port / "max_link_speed"));
  }
  if (facts.contains("speed") && facts.contains("supported_speed"))
    facts["below_speed"] = facts["speed"] < facts["supported_speed"];
  if (facts.contains("lanes") && facts.contains("most_lanes")) {
    // Half of the lanes is what a board gives each of two cards.
    facts["degraded"] = facts["lanes"] < facts["supported_lanes"] ||
                        4 * facts["lanes"].get<int>() <= facts["most_lanes"].get<int>();
  }
  return facts;
}

Json pci_facts(const Tree& tree) {
  Json gpus = Json::array();
  int switches = 0;
  for (const PciDevice& found : pci_devices(tree)) {
    if (found.vendor == "nvidia" && found.kind.starts_with("0x0680")) ++switches;
    if (!found.is_gpu()) continue;
    const fs::path& device = found.path;
    Json gpu = link_facts(tree, device);
    gpu.update({{"address", device.filename()}, {"vendor", found.vendor}});
    set_if_known(gpu, "device", tree.read(device / "device"));
    set_if_known(gpu, "iommu", tree.read(device / "iommu_group/type"));
    gpus.push_back(gpu);
  }
  return {{"gpus", gpus}, {"nvswitches", switches}};
}

}  // namespace fmoe
