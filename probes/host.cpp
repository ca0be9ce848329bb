#include "probes/host.hpp"

#include <sys/utsname.h>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "probes/libraries.hpp"

namespace fmoe {
namespace {

// An allow-list, since values end up in the record.
bool changes_behaviour(const std::string& variable) {
  return matches_any({"FREETOKEN_*",
                      "TRITON_*",
                      "PYTHONPATH",
                      "PYTHONHOME",
                      "LD_PRELOAD",
                      "CUDA_FORCE_PTX_JIT",
                      "CUDA_LAUNCH_BLOCKING",
                      "HSA_*",
                      "HIP_LAUNCH_BLOCKING",
                      "HIP_FORCE_DEV_KERNARG",
                      "GPU_STREAMOPS_CP_WAIT",
                      "GPU_MAX_HW_QUEUES",
                      "DEBUG_CLR_*",
                      "DEBUG_HIP_*",
                      "AMD_SERIALIZE_*",
                      "AMD_DIRECT_DISPATCH",
                      "AMD_COMGR_*",
                      "HIPRTC_*",
                      "ROC_*",
                      "PYTORCH_*ALLOC_CONF",
                      "FMOE_SIMULATED_HIP"},
                     variable) &&
         !matches_any({"*CACHE*", "TRITON_HOME", "*_KEY*", "*SECRET*", "*PASSWORD*", "*_TOKEN"}, variable);
}

std::string kernel_release() {
  utsname names{};
  return uname(&names) == 0 ? fmt::format("{} {} {}", names.sysname, names.release, names.machine)
                            : "unknown";
}

std::string os_name() {
  std::string name = read_field("/etc/os-release", "PRETTY_NAME", '=').value_or("unknown");
  std::erase(name, '"');
  return name;
}

std::string cpu_name() { return read_field("/proc/cpuinfo", "model name", ':').value_or("unknown"); }

// Those that choose a CPU kernel, ours or an engine's.
std::vector<std::string> cpu_features() {
  std::vector<std::string> features = split(read_field("/proc/cpuinfo", "flags", ':').value_or(""), ' ');
  std::erase_if(features, [](const std::string& name) {
    return !matches_any({"avx*", "amx*", "fma", "f16c"}, name);
  });
  return features;
}

std::string stamped(const std::string& path) {
  return path.empty() ? "none" : fmt::format("{} ({})", path, file_stamp(path));
}

// An engine patched in place keeps its version, so its files count too.
std::string engine_files_digest(const fs::path& folder) {
  std::vector<std::string> stamps;
  std::error_code error;
  for (fs::recursive_directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (it->path().filename() == "__pycache__") it.disable_recursion_pending();
    if (matches_any({".py", ".so", ".json", ".cu", ".cuh"}, it->path().extension().string()))
      stamps.push_back(stamped(it->path()));
  }
  std::ranges::sort(stamps);
  return digest(join(stamps, "\n")).substr(0, 12);
}

}  // namespace

Host probe_host(PythonEnvironment python) {
  Host host{.gpus = probe_gpus("/"), .python = std::move(python)};
  host.packages = installed_packages(Tree("/"), host.python.path);
  std::erase_if(host.packages, [](const auto& package) { return !bears_on_moe(package.first); });
  const std::vector<std::string> drivers = find_libraries(loader_directories("/"), "libcuda.so.1");
  if (!drivers.empty()) host.cuda_driver_library = drivers.front();
  host.nvrtc = find_nvrtc("/", host.python.path);
  host.hip = find_hip("/", host.python.path);
  return host;
}

Json facts_of(const Host& host) {
  Json packages = Json::object();
  for (const auto& [name, version] : host.packages) packages[name] = {{"version", version}};
  return {{"host",
           {{"name", host_name()},
            {"os", os_name()},
            {"kernel", kernel_release()},
            {"cpu", cpu_name()},
            {"cpu_features", cpu_features()},
            {"cores", usable_cores()}}},
          {"gpus", host.gpus},
          {"device_masks", device_masks()},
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
  const std::string build = digest(try_read_file("/proc/self/exe").value_or(file_stamp("/proc/self/exe")));
  Variables parts = {
      {"fmoe-doctor", fmt::format("{} (build {:.8})", tool_version(), build)},
      {"kernel", kernel_release()},
      {"CPU", cpu_name()},
      {"CPU features", join(cpu_features(), " ")},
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
  for (const auto& [name, folder] : host.python.engines) parts[name + " files"] = engine_files_digest(folder);
  for (const auto& [name, value] : process_variables()) {
    if (changes_behaviour(name) && !contains(own_switches, name)) parts["$" + name] = value;
  }
  return parts;
}

}  // namespace fmoe
