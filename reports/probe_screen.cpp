#include "reports/probe_screen.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "reports/stack.hpp"
#include "reports/terminal.hpp"
#include "spec/packages.hpp"

namespace fmoe {
namespace {

// A saved report may hold anything at any path, so nothing here assumes a type.
class FactLines {
 public:
  explicit FactLines(const Report& report) : m_report(report) {
    host();
    software();
    behaviour();
    for (const std::string& file : items("/unknown"))
      show("unknown", {phrase("{}: {}", file + "/path", file + "/reason")});
  }

  std::string text;

 private:
  void host() {
    show("host", {value("/host/name"), value("/host/os"), when("/system/container", "in a container"),
                  when("/system/wsl", "under WSL")});
    if (any_fact(m_report, "/nvidia/gpu_count") > 0) {
      show("NVIDIA", {phrase("GPUs: {}", "/nvidia/gpu_count"), phrase("driver {}", "/nvidia/kernel_module"),
                      value("/nvidia/libcuda/path")});
    }
    for (const std::string& gpu : items("/amd/gpus")) {
      show("AMD",
           {value(gpu + "/target"), phrase("node {}", gpu + "/node"),
            any_fact(m_report, gpu + "/visible") == true ? phrase("device {}", gpu + "/ordinal") : "masked"});
    }
    show("ROCm", {value("/hip/rocm_version"), value("/hip/runtime_library")});
    std::vector<std::string> targets;
    for (const std::string& target : items("/targets")) targets.push_back(value(target + "/name"));
    show("targets", targets);
    if (any_fact(m_report, "/nvidia/gpu_count") == 0 && items("/amd/gpus").empty() && targets.empty())
      show("GPUs", {"none found"});
  }

  void software() {
    show("Python",
         {value("/python/version"), phrase("{} in {}", "/environment/kind", "/environment/prefix")});
    std::vector<std::string> parts;
    for (const std::string& name : shown_packages(Shown::by_probe)) {
      // Some have a version in their own files, which is nearer the truth than their metadata's.
      const std::string own = phrase(name + " {}", "/" + name + "/version");
      parts.push_back(own.empty() ? phrase(name + " {}", "/packages/" + name + "/version") : own);
    }
    show("packages", parts);
    parts.clear();
    for (const std::string name : {"nvcc", "nvrtc", "cublas", "hipcc", "hiprtc", "rocblas", "hipblaslt"})
      parts.push_back(phrase(name + " {}", "/toolchain/" + name + "/version"));
    show("toolkit", parts);
    for (const std::string& extension : items("/extensions"))
      show("code", {phrase("{}: {}", extension + "/package", extension + "/targets")});
    for (const std::string& one : items("/ggml")) {
      show(value(one + "/name"), {value(one + "/path"), phrase("for {}", one + "/backends"),
                                  phrase("with code for {}", one + "/targets"), value(one + "/unread")});
    }
    show("TE contract", {value("/transformer_engine/status")});
  }

  void behaviour() {
    show("tried",
         {when("/behaviour/cuda_works", "CUDA starts"), when("/behaviour/hip_works", "HIP starts"),
          when("/behaviour/c_compiler/works", "C builds"), when("/behaviour/nvcc/works", "nvcc builds"),
          when("/behaviour/peers_work", "peer writes arrive"),
          any_fact(m_report, "/triton/histogram_folds") == false ? "Triton does not fold histograms" : ""});
    std::vector<std::string> builders;
    for (const std::string& builder : items("/behaviour/builders")) {
      if (any_fact(m_report, builder + "/works") == true) builders.push_back(value(builder + "/name"));
    }
    show("built with", builders);
    if (!items("/request/targets").empty() && any_fact(m_report, "/behaviour/triton").is_null())
      show("not tried", {"Triton's histogram: it needs this host's own interpreter, with Triton installed"});
    for (const std::string& device : items("/behaviour/devices")) {
      show(value(device + "/id"),
           {phrase("{} of {} copies lost", device + "/lost_copies", device + "/copies"),
            phrase("{} MiB pinned", device + "/pinned_mib"),
            phrase("uploads at {} GB/s", device + "/upload_gb_s")});
    }
  }

  std::vector<std::string> items(const std::string& list) const {
    const Json& found = any_fact(m_report, list);
    std::vector<std::string> paths;
    while (found.is_array() && paths.size() < found.size())
      paths.push_back(fmt::format("{}/{}", list, paths.size()));
    return paths;
  }

  std::string value(const std::string& path) const {
    const Json& found = any_fact(m_report, path);
    return found.is_number() ? found.dump() : fact(m_report, path);
  }

  std::string when(const char* path, const char* words) const {
    return any_fact(m_report, path) == true ? words : "";
  }

  // Empty unless every fact is known.
  template <typename... Paths>
  std::string phrase(const std::string& format, const Paths&... paths) const {
    return (value(paths).empty() || ...) ? "" : fmt::format(fmt::runtime(format), value(paths)...);
  }

  void show(const std::string& label, std::vector<std::string> parts) {
    std::erase_if(parts, [](const std::string& part) { return part.empty() || part == "unknown"; });
    if (!parts.empty()) text += fmt::format("{:<12} {}\n", one_line(label), one_line(join(parts, ", ")));
  }

  const Report& m_report;
};

}  // namespace

std::string render_probe(const Report& report, bool colour) {
  const auto roots = [&](Severity severity) {
    return std::ranges::count_if(report.findings, [&](const Finding& finding) {
      return finding.severity == severity && finding.caused_by.empty();
    });
  };
  const auto errors = roots(Severity::error);
  const auto warnings = roots(Severity::warning);
  const Verdict tone = errors > 0 ? Verdict::unsafe : (warnings > 0 ? Verdict::degraded : Verdict::safe);
  return paint(count_of(errors, "error") + ", " + count_of(warnings, "warning"), tone, colour) +
         "  in the installation; `check` runs the kernels\n" + render_findings(report.findings, colour) +
         "\n" + FactLines(report).text;
}

}  // namespace fmoe
