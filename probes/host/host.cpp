#include "probes/host/host.hpp"

#include <sys/utsname.h>

#include <fmt/format.h>

#include "core/build_id.hpp"
#include "core/text.hpp"
#include "probes/host/libraries.hpp"
#include "probes/host/loader.hpp"
#include "probes/host/site_packages.hpp"

namespace fmoe {
namespace {

Json describe_host(const Tree& tree) {
  std::string os = tree.field("/etc/os-release", "PRETTY_NAME", '=').value_or("unknown");
  std::erase(os, '"');
  // Those that choose a CPU kernel, ours or an engine's.
  std::vector<std::string> features = split(tree.field("/proc/cpuinfo", "flags", ':').value_or(""), ' ');
  std::erase_if(features, [](const std::string& name) {
    return !matches_any({"avx*", "amx*", "fma", "f16c"}, name);
  });
  Json description = tree.remember("the host", [&]() -> Json {
    utsname names{};
    if (tree.is_this_host() && uname(&names) == 0) {
      return {{"name", host_name()},
              {"kernel", fmt::format("{} {} {}", names.sysname, names.release, names.machine)},
              {"cores", usable_cores()}};
    }
    return {{"name", tree.read("/proc/sys/kernel/hostname").value_or("unknown")},
            {"kernel", tree.read("/proc/sys/kernel/osrelease").value_or("unknown")}};
  });
  description.update({{"os", os},
                      {"cpu", tree.field("/proc/cpuinfo", "model name", ':').value_or("unknown")},
                      {"cpu_features", features}});
  return description;
}

std::string stamped(const std::string& path) {
  return path.empty() ? "none" : fmt::format("{} ({})", path, file_stamp(path));
}

}  // namespace

Host read_host(const Installation& installation, PythonEnvironment python) {
  Host host{.description = describe_host(installation.tree),
            .masks = device_masks(installation.variables),
            .gpus = probe_gpus(installation.tree),
            .python = std::move(python),
            .nvrtc = find_nvrtc(installation),
            .hip = find_hip(installation)};
  // Under WSL no file says whose the GPU is. It may be Intel's, so it takes an installed ROCm to make it
  // AMD's.
  if (!host.hip.runtime.empty() && has_other_gpu_under_wsl(installation.tree)) host.gpus.amd_present = true;
  for (const auto& [name, package] : installed_packages(installation)) host.packages[name] = package.version;
  if (const auto driver = resolve_library(installation, "libcuda.so.1"))
    host.cuda_driver_library = driver->file;
  return host;
}

Host probe_host(PythonEnvironment python) {
  const Tree here("/");
  const Installation installation{here, process_variables(), here, python.path};
  return read_host(installation, std::move(python));
}

Json facts_of(const Host& host) {
  Json packages = Json::object();
  for (const auto& [name, version] : host.packages) packages[name] = {{"version", version}};
  return {{"host", host.description},
          {"gpus", host.gpus},
          {"device_masks", host.masks},
          {"cuda", {{"driver_library", host.cuda_driver_library}, {"nvrtc", host.nvrtc}}},
          {"hip",
           {{"runtime_library", host.hip.runtime},
            {"hiprtc", host.hip.compilers},
            {"rocm_version", host.hip.rocm_version}}},
          {"python", host.python.executable.empty()
                         ? Json()
                         : Json{{"executable", host.python.executable}, {"version", host.python.version}}},
          {"packages", packages}};
}

Variables fingerprint_parts(const Host& host, const std::vector<std::string>& own_switches) {
  Variables parts = {
      {"fmoe-doctor", fmt::format("{} (build {:.12})", tool_version(), build_id())},
      {"kernel", host.description.value("kernel", "")},
      {"CPU", host.description.value("cpu", "")},
      {"CPU features", join(host.description.value("cpu_features", std::vector<std::string>{}), " ")},
      {"NVIDIA driver", host.gpus.nvidia_driver},
      {"NVIDIA GPUs", join(host.gpus.nvidia_gpus, ", ")},
      {"amdgpu driver", host.gpus.amd_driver},
      {"AMD GPUs", join(host.gpus.amd_gpus, ", ")},
      {"libamdhip64", stamped(host.hip.runtime)},
      {"hipRTC", stamped(host.hip.compilers.empty() ? "" : host.hip.compilers.front())},
      {"libcuda", stamped(host.cuda_driver_library)},
      {"python", host.python.executable.empty() ? "none" : file_stamp(host.python.executable)}};
  for (size_t i = 0; i < host.nvrtc.size(); ++i)
    parts[fmt::format("NVRTC #{}", i + 1)] = stamped(host.nvrtc[i]);
  for (const auto& [name, version] : host.packages) parts["package " + name] = version;
  for (const auto& [name, value] : reportable_variables(process_variables())) {
    const bool has_no_reader = host.python.executable.empty() && name.starts_with("PYTHON");
    if (changes_behaviour(name) && !contains(own_switches, name) && !has_no_reader) parts["$" + name] = value;
  }
  return parts;
}

}  // namespace fmoe
