#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include <fmt/format.h>

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/facts.hpp"
#include "probes/gpus.hpp"

namespace fmoe {
namespace {

std::string target_name(int64_t major, int64_t minor, int64_t stepping) {
  return fmt::format("gfx{}{:x}{:x}", major, minor, stepping);
}

bool is_integrated(const std::string& target) {
  return is_small_integrated_gpu(target) || target.starts_with("gfx115");
}

Json access_facts(const Tree& tree, const fs::path& node) {
  Json facts = {{"path", node}, {"exists", tree.exists(node)}};
  const fs::path real = tree.outside(tree.resolve(node).value_or(node));
  struct stat status {};
  if (stat(real.c_str(), &status) != 0) return facts;
  // Group names prove nothing, and an ACL may grant access without the group.
  const bool allowed = faccessat(AT_FDCWD, real.c_str(), R_OK | W_OK, AT_EACCESS) == 0;
  facts.update(
      {{"error", allowed ? "" : std::strerror(errno)}, {"openable", allowed}, {"gid", status.st_gid}});
  return facts;
}

Json gpus_of(const Installation& installation) {
  const Tree& tree = installation.tree;
  const std::optional<Version> forced =
      Version::parse(installation.variable("HSA_OVERRIDE_GFX_VERSION").value_or(""));
  Json gpus = Json::array();
  for (const fs::path& node : tree.list("/sys/class/kfd/kfd/topology/nodes")) {
    const auto property = [&](const char* key) {
      return leading_integer(tree.field(node / "properties", key, ' '));
    };
    const int64_t version = property("gfx_target_version").value_or(0);
    // Processors are nodes too.
    if (version <= 0) continue;
    const std::string target = target_name(version / 10000, version / 100 % 100, version % 100);
    Json gpu = {{"node", node.filename()},
                {"target", target},
                {"integrated", is_integrated(target)},
                {"visible", false}};
    set_if_known(gpu, "wave", property("wave_front_size"));
    if (const auto minor = property("drm_render_minor"))
      gpu["render_node"] = access_facts(tree, fmt::format("/dev/dri/renderD{}", *minor));
    if (forced) {
      gpu["runs_as"] = target_name(forced->part(0), forced->part(1), forced->part(2));
      gpu["runs_as_another_major"] = forced->part(0) != version / 10000;
    }
    gpus.push_back(gpu);
  }
  return gpus;
}

// Keeps what the mask names, in its order, as far as the first index that names nothing. False for one of
// UUIDs.
bool apply_mask(const std::string& name, const std::string& mask, std::vector<size_t>& devices, Json& facts) {
  std::vector<size_t> kept;
  for (const std::string& entry : split(mask, ',')) {
    if (trim(entry).starts_with("GPU-")) return false;
    const int64_t index = leading_integer(trim(entry)).value_or(-1);
    if (index >= std::ssize(devices))
      facts["dangling_mask"] = {
          {"variable", name}, {"value", mask}, {"index", index}, {"devices", devices.size()}};
    if (index < 0 || index >= std::ssize(devices)) break;
    kept.push_back(devices[index]);
  }
  devices = kept;
  return true;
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
  const auto apply = [&](const char* name) {
    const auto mask = installation.variable(name);
    return !mask || gpus.empty() || apply_mask(name, *mask, devices, facts);
  };
  if (!apply("ROCR_VISIBLE_DEVICES")) return;
  const std::vector<size_t> numbered = devices;
  if (!apply(installation.variable("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES"))
    return;
  std::vector<std::string> discrete;
  for (const size_t device : devices) {
    gpus[device]["visible"] = true;
    if (!gpus[device]["integrated"])
      discrete.push_back(std::to_string(std::ranges::find(numbered, device) - numbered.begin()));
  }
  facts["visible_count"] = devices.size();
  if (!discrete.empty()) facts["mask_for_discrete"] = join(discrete, ",");
}

}  // namespace

Json amd_facts(const Installation& installation) {
  Json facts = {{"gpus", gpus_of(installation)}, {"kfd", access_facts(installation.tree, "/dev/kfd")}};
  facts["gpu_count"] = facts["gpus"].size();
  // Strix Halo is a host for this work by itself.
  facts["discrete_count"] = std::ranges::count_if(
      facts["gpus"], [](const Json& gpu) { return !gpu["integrated"] || gpu["target"] == "gfx1151"; });
  add_visibility(installation, facts);
  return facts;
}

}  // namespace fmoe
