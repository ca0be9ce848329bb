#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include <fmt/format.h>

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/facts.hpp"
#include "probes/facts/masks.hpp"

namespace fmoe {
namespace {

std::string target_name(int64_t major, int64_t minor, int64_t stepping) {
  return fmt::format("gfx{}{:x}{:x}", major, minor, stepping);
}

bool is_integrated(const std::string& target) {
  return is_small_integrated_gpu(target) || target.starts_with("gfx115");
}

// RDNA's siblings share an instruction set from 10.3 on. Each CDNA generation has its own.
bool can_run_as(const std::string& target, const std::string& forced) {
  const auto family = [](const std::string& name) {
    if (name == "gfx908" || name == "gfx90a") return name;
    return name.substr(0, name.size() - (matches_any({"gfx9??", "gfx10??"}, name) ? 1 : 2));
  };
  return family(target) == family(forced);
}

// The GPUs that the work is meant for: the cards, or else an APU that ROCm supports.
void mark_compute_gpus(bool beside_nvidia, Json& gpus) {
  const bool has_card = std::ranges::any_of(gpus, [](const Json& gpu) { return gpu["integrated"] == false; });
  for (Json& gpu : gpus) {
    const std::string target = gpu["target"];
    const bool is_capable =
        target == "gfx1151" || (!beside_nvidia && matches_any({"gfx1103", "gfx115?"}, target));
    gpu["for_compute"] = has_card ? gpu["integrated"] == false : is_capable;
  }
}

Json access_facts(const Tree& tree, const fs::path& node) {
  Json facts = {{"path", node}, {"exists", tree.exists(node)}};
  const Json access = tree.summarise("access to", node, [](const fs::path& real) -> Json {
    struct stat status {};
    if (stat(real.c_str(), &status) != 0) throw std::runtime_error(std::strerror(errno));
    std::vector<gid_t> groups(std::max(0, getgroups(0, nullptr)));
    groups.resize(std::max(0, getgroups(static_cast<int>(groups.size()), groups.data())));
    add_once(groups, getegid());
    // Only opening tells: an ACL may grant access without the group, and a container's device list deny it
    // with one.
    const Descriptor opened(open(real.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    return {{"error", opened.is_open() ? "" : std::strerror(errno)},
            {"openable", opened.is_open() || errno == EROFS},
            {"gid", status.st_gid},
            {"process_groups", groups}};
  });
  if (access.is_object()) facts.update(access);
  return facts;
}

Json gpus_of(const Installation& installation) {
  const Tree& tree = installation.tree;
  const std::optional<Version> forced =
      Version::parse(installation.variable("HSA_OVERRIDE_GFX_VERSION").value_or(""));
  Json gpus = Json::array();
  for (const fs::path& node : kfd_gpu_nodes(tree)) {
    const auto property = [&](const char* key) { return kfd_property(tree, node, key); };
    const int64_t version = property("gfx_target_version").value_or(0);
    const std::string target = target_name(version / 10000, version / 100 % 100, version % 100);
    Json gpu = {{"node", node.filename()},
                {"target", target},
                {"integrated", is_integrated(target)},
                {"fp8", target.starts_with("gfx94") ? "e4m3fnuz" : "e4m3fn"},
                {"visible", false}};
    set_if_known(gpu, "wave", property("wave_front_size"));
    if (const auto minor = property("drm_render_minor"))
      gpu["render_node"] = access_facts(tree, fmt::format("/dev/dri/renderD{}", *minor));
    if (forced) {
      gpu["runs_as"] = target_name(forced->part(0), forced->part(1), forced->part(2));
      gpu["runs_foreign_code"] = !can_run_as(target, gpu["runs_as"]);
    }
    gpus.push_back(gpu);
  }
  return gpus;
}

// A snapshot keeps the answer, and not the serial.
std::optional<bool> is_amd_serial(const Tree& tree, const std::string& node, const std::string& entry) {
  const Json answer = tree.remember(fmt::format("node {} is {}", node, entry), [&]() -> Json {
    const auto file = tree.resolve("/sys/class/kfd/kfd/topology/nodes/" + node + "/properties");
    const auto serial = file ? read_field(tree.outside(*file), "unique_id", ' ') : std::nullopt;
    if (!serial) return nullptr;
    return fmt::format("gpu-{:016x}", std::strtoull(serial->c_str(), nullptr, 10)).starts_with(lower(entry));
  });
  return answer.is_boolean() ? std::optional(answer.get<bool>()) : std::nullopt;
}

// ROCr filters and renumbers first. HIP's mask, or CUDA's in its place, then indexes what is left.
void add_visibility(const Installation& installation, Json& facts) {
  Json& gpus = facts["gpus"];
  std::vector<size_t> devices;
  // A container sees every node, and gets only the GPUs whose render node it has.
  const bool has_nodes = std::ranges::any_of(
      gpus, [](const Json& gpu) { return gpu.value(Json::json_pointer("/render_node/exists"), false); });
  for (size_t i = 0; i < gpus.size(); ++i) {
    if (!has_nodes || gpus[i].value(Json::json_pointer("/render_node/exists"), true)) devices.push_back(i);
  }
  const auto has_serial = [&](size_t device, const std::string& entry) {
    return is_amd_serial(installation.tree, gpus[device]["node"], entry);
  };
  const auto apply = [&](const char* name) {
    const auto mask = installation.variable(name);
    if (mask && !devices.empty()) apply_mask(name, *mask, devices, has_serial, facts);
  };
  std::vector<std::string> cards;
  for (size_t i = 0; i < devices.size(); ++i) {
    if (!gpus[devices[i]]["integrated"]) cards.push_back(std::to_string(i));
  }
  apply("ROCR_VISIBLE_DEVICES");
  const std::vector<size_t> numbered = devices;
  apply(installation.variable("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES");
  int ordinal = 0;
  std::vector<std::string> discrete;
  for (const size_t device : devices) {
    gpus[device].update({{"visible", true}, {"ordinal", ordinal++}});
    if (!gpus[device]["integrated"])
      discrete.push_back(std::to_string(std::ranges::find(numbered, device) - numbered.begin()));
  }
  if (!discrete.empty()) facts["mask_for_discrete"] = join(discrete, ",");
  if (discrete.empty() && !cards.empty()) facts["hidden_cards"] = join(cards, ",");
}

}  // namespace

Json amd_facts(const Installation& installation, bool beside_nvidia) {
  Json facts = {{"gpus", gpus_of(installation)}, {"kfd", access_facts(installation.tree, "/dev/kfd")}};
  facts["gpu_count"] = facts["gpus"].size();
  facts["denied_count"] = denied_kfd_nodes(installation.tree);
  mark_compute_gpus(beside_nvidia, facts["gpus"]);
  facts["compute_count"] =
      std::ranges::count_if(facts["gpus"], [](const Json& gpu) { return gpu["for_compute"] == true; });
  // A container that was given only some of the GPUs cannot open the others, and need not.
  facts["openable_count"] = std::ranges::count_if(facts["gpus"], [](const Json& gpu) {
    return gpu["for_compute"] == true && gpu.value(Json::json_pointer("/render_node/openable"), false);
  });
  add_visibility(installation, facts);
  return facts;
}

}  // namespace fmoe
