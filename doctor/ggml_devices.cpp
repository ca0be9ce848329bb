#include "doctor/ggml_devices.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "harness/ggml/api.hpp"
#include "harness/ggml/gpu_list.hpp"
#include "harness/ggml/settings.hpp"
#include "probes/facts/ggml_libraries.hpp"

namespace fmoe {
namespace {

std::vector<Target> devices_of_backend(Request request, const std::string& backend, const Setup& setup,
                                       const std::string& cache) {
  request.backend = backend;
  request.devices.clear();
  return find_devices(request, setup, cache).discovery.targets;
}

// `known` are the GPUs that the vendor's own runtime lists, which tells their targets and whether they are
// busy. A ggml too old to give addresses counts them in the same order.
Target target_for(const GgmlGpu& gpu, int index, const std::vector<Target>& known, const std::string& cache) {
  const auto same = std::ranges::find_if(known, [&](const Target& one) {
    if (!gpu.pci.empty()) return one.report.pci == gpu.pci;
    return one.request.backend == gpu.family &&
           matches_any({fmt::format("CUDA{}", one.request.index), fmt::format("ROCm{}", one.request.index)},
                       gpu.name);
  });
  Target target = same != known.end() ? *same : Target{};
  target.request = {.backend = gpu.family, .index = index, .cache_directory = cache};
  target.ggml = gpu;
  DeviceReport& report = target.report;
  report.id = fmt::format("{}:{}", gpu.family, index);
  report.name = gpu.description;
  report.pci = gpu.pci;
  // One GPU may be listed by several back ends, and each has results of its own.
  const std::string identity = report.uuid.empty() ? gpu.pci : report.uuid;
  report.uuid = identity.empty() ? gpu.name : identity + "-" + gpu.name;
  const bool is_software = matches_any({"llvmpipe*", "SwiftShader*"}, gpu.description);
  report.evidence = is_software ? "simulation" : "hardware";
  return target;
}

class GgmlDeviceFinder {
 public:
  GgmlDeviceFinder(const Request& request, const GgmlInstallation& installation, Setup& setup,
                   const std::string& cache)
      : m_request(request),
        m_installation(installation),
        m_setup(setup),
        m_cache(cache),
        m_vendor(likely_backend(setup.host.gpus)) {}

  // Leaves the setup without devices if the command stays on the CPU. Throws ggml::Undrivable.
  void find_gpus(const ggml::Settings& settings) {
    if (settings.devices && settings.devices->empty()) return;
    // Before ggml's worker has had a context, which would make each GPU look busy.
    const std::vector<Target> known =
        m_vendor == "cpu" ? std::vector<Target>{} : devices_of_backend(m_request, m_vendor, m_setup, m_cache);
    const std::vector<GgmlGpu> gpus = ggml::list_gpus(m_installation, kStartSeconds);
    if (gpus.empty() && m_vendor != "cpu") explain_falling_back();
    const std::vector<int> used = ggml::gpus_in_use(settings, gpus);
    if (used.empty()) return;
    for (const int index : used) require_drivable(gpus[index], settings);
    m_setup.backend = gpus[used.front()].family;
    for (int index = 0; index < std::ssize(gpus); ++index) {
      m_setup.discovery.targets.push_back(target_for(gpus[index], index, known, m_cache));
      if (!contains(used, index)) m_setup.left_out.push_back(index);
    }
  }

 private:
  // A library that finds no GPU today may find it at the next start, and a pass on the CPU would then vouch
  // for kernels that never ran.
  void explain_falling_back() {
    const char* maker = m_vendor == "cuda" ? "NVIDIA" : "AMD";
    const Tree here("/");
    if (!ggml_libraries_for(here, m_installation, m_vendor).empty() ||
        !ggml_libraries_for(here, m_installation, "vulkan").empty()) {
      throw ggml::Undrivable(fmt::format(
          "its ggml cannot use this host's {} GPU, and would fall back to the CPU; fmoe-doctor probe may say "
          "why, and {} checks it on the CPU",
          maker,
          m_installation.takes_options ? "--device none in its command"
                                       : upper(m_vendor) + "_VISIBLE_DEVICES=-1"));
    }
    m_setup.findings.push_back(
        {"ggml-without-gpu", Severity::warning,
         fmt::format("{} has no back end for this host's {} GPU, so it runs on the CPU.", m_installation.path,
                     maker),
         "Install a build for CUDA, ROCm or Vulkan."});
  }

  static void require_drivable(const GgmlGpu& gpu, const ggml::Settings& settings) {
    if (!matches_any({"cuda", "hip", "vulkan"}, gpu.family))
      throw ggml::Undrivable("it would use " + gpu.name + ", and only CUDA, ROCm and Vulkan are driven");
    if (!settings.beyond_us_on_a_gpu.empty())
      throw ggml::Undrivable("on a GPU, the layer check does not yet take " + settings.beyond_us_on_a_gpu);
  }

  const Request& m_request;
  const GgmlInstallation& m_installation;
  Setup& m_setup;
  const std::string& m_cache;
  std::string m_vendor;
};

void choose_targets(const Request& request, Setup& setup) {
  const std::vector<Target>& listed = setup.discovery.targets;
  for (const Target& target : listed) {
    const int index = target.request.index;
    if (request.devices.empty() ? !contains(setup.left_out, index) : contains(request.devices, index))
      setup.targets.push_back(target);
  }
  for (const int index : request.devices) {
    if (index >= std::ssize(listed))
      throw UsageError(fmt::format("--device {}: its ggml has {}", index, count_of(listed.size(), "device")));
  }
  // The command decides where it runs, so a pass elsewhere would say nothing of it.
  for (Target& target : setup.targets) {
    const bool agrees = matches_any({"", "auto", target.request.backend}, request.backend);
    if (agrees || !target.usable() || !setup.discovery.error.empty()) continue;
    target.report.not_run = fmt::format(
        "--backend is {}, but it would use {}; llama.cpp's own --device chooses, and --device "
        "none keeps it on the CPU",
        request.backend, target.ggml ? target.ggml->name : "the CPU");
  }
}

}  // namespace

Setup find_ggml_devices(const Request& request, const ServeCommand& command,
                        const GgmlInstallation& installation, Setup setup, const std::string& cache) {
  std::string obstacle;
  try {
    if (installation.obstacle.empty())
      GgmlDeviceFinder(request, installation, setup, cache)
          .find_gpus(ggml::read_settings(command.layout.arguments));
  } catch (const ggml::Undrivable& error) {
    obstacle = error.what();
  }
  if (setup.discovery.targets.empty()) {
    setup.backend = "cpu";
    setup.discovery.targets = devices_of_backend(request, "cpu", setup, cache);
    setup.discovery.error = obstacle;
  }
  choose_targets(request, setup);
  return setup;
}

}  // namespace fmoe
