#include "doctor/setup.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/ggml_devices.hpp"
#include "harness/plan.hpp"
#include "probes/behaviour/driver_errors.hpp"
#include "selection/saved.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// Cached code is run, so a folder that someone else can write will not do.
std::string private_temporary_directory() {
  const std::string path = fmt::format("{}/fmoe-doctor-{}", variable("TMPDIR").value_or("/tmp"), getuid());
  mkdir(path.c_str(), 0700);
  struct stat status {};
  const bool is_ours = lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
                       status.st_uid == getuid() && (status.st_mode & 077) == 0;
  return is_ours ? path : "";
}

std::string usable_cache(std::vector<Finding>& findings) {
  const fs::path directory = cache_directory();
  const auto problem = prepare_directory(directory);
  if (!problem) return directory;
  const std::string message = fmt::format("cannot write {}: {}", directory.string(), *problem);
  if (variable("FMOE_CACHE_DIR")) throw UsageError("FMOE_CACHE_DIR: " + message);
  findings.push_back({"cache-unwritable", Severity::note, "The cache is in temporary space; " + message,
                      "Set FMOE_CACHE_DIR."});
  return private_temporary_directory();
}

// Engines spread work over every visible device, and a desktop processor's GPU cannot run it.
void leave_out_integrated_gpus(Setup& setup) {
  const std::vector<Target>& visible = setup.discovery.targets;
  const std::vector<std::string> masked_as =
      split(variable("HIP_VISIBLE_DEVICES").value_or(variable("CUDA_VISIBLE_DEVICES").value_or("")), ',');
  std::vector<std::string> kept;
  for (int index = 0; index < std::ssize(visible); ++index) {
    if (is_small_integrated_gpu(visible[index].report.arch)) {
      setup.left_out.push_back(index);
    } else {
      kept.push_back(index < std::ssize(masked_as) ? trim(masked_as[index]) : std::to_string(index));
    }
  }
  if (kept.empty()) setup.left_out.clear();
  if (setup.left_out.empty()) return;
  setup.mask = {{"HIP_VISIBLE_DEVICES", join(kept, ",")}};
  // vLLM stops if the two are both set, and differ.
  const bool has_cuda_mask = variable("CUDA_VISIBLE_DEVICES").has_value();
  if (has_cuda_mask) setup.mask["CUDA_VISIBLE_DEVICES"] = join(kept, ",");
  setup.findings.push_back(
      {"integrated-gpu-masked", Severity::note,
       fmt::format("The integrated GPU {} is not checked unless --device names it; env and run hide it.",
                   visible[setup.left_out[0]].report.id),
       "export HIP_VISIBLE_DEVICES=" + join(kept, ",") +
           (has_cuda_mask ? " CUDA_VISIBLE_DEVICES=" + join(kept, ",") : "")});
}

// The codes by which CUDA and HIP say only that there is no GPU, which is no fault of the installation.
constexpr int kNoDevice = 100;
constexpr int kInvalidDevice = 101;

Finding unusable_finding(const Setup& setup) {
  Finding finding{
      "gpu-unusable", Severity::warning,
      fmt::format("The {} back end has no usable device: {}", setup.backend, setup.discovery.error),
      "Repair the driver"};
  if (setup.backend == "hip" && setup.discovery.api_version.empty())
    finding.fix = "Install ROCm, or name a working libamdhip64 in FMOE_HIP";
  if (const auto known = explain_driver_error(setup.backend, setup.discovery.error)) {
    finding.message += fmt::format(". {}.", known->cause);
    finding.fix = known->fix;
    finding.evidence = {{"code", known->code}};
    if (known->code != kNoDevice && known->code != kInvalidDevice) finding.severity = Severity::error;
  }
  finding.fix += ". --backend cpu checks the CPU paths alone.";
  return finding;
}

}  // namespace

PythonEnvironment python_for(const Request& request, std::vector<Finding>& findings) {
  std::vector<std::string> names;
  for (const Engine& engine : engines()) names.push_back(engine.name);
  PythonEnvironment python = probe_python(find_interpreter(request.python), names);
  if (!python.error.empty()) {
    const std::string message =
        fmt::format("{} does not work as Python 3: {}", python.executable, python.error);
    if (!request.python.empty()) throw UsageError("--python " + message);
    findings.push_back(
        {"python-unusable", Severity::warning, message, "Pass --python EXE, or --python none."});
  }
  return python;
}

Host probe_for(const Request& request, std::vector<Finding>& findings) {
  return probe_host(python_for(request, findings));
}

std::string likely_backend(const GpuFacts& gpus) {
  const Variables masks = device_masks();
  if (gpus.nvidia_present && !hiding_mask(masks, "cuda")) return "cuda";
  return gpus.amd_present && !hiding_mask(masks, "hip") ? "hip" : "cpu";
}

Setup set_up(const Request& request, WarmProcesses* warm) {
  Setup setup{.warm = warm};
  setup.host = probe_for(request, setup.findings);
  const std::string cache = usable_cache(setup.findings);
  if (request.serve && request.serve->layout.ggml)
    return find_ggml_devices(request, *request.serve, *request.serve->layout.ggml, std::move(setup), cache);
  if (request.backend == "vulkan") throw UsageError("--backend vulkan is for --engine llama_cpp alone");
  return find_devices(request, std::move(setup), cache);
}

Setup find_devices(const Request& request, Setup setup, const std::string& cache) {
  const auto discover = [&](const std::string& backend) {
    setup.backend = backend;
    DeviceRequest wanted{.backend = backend, .cache_directory = cache, .only_lists = setup.only_lists};
    if (backend == "cuda") wanted.compilers = setup.host.nvrtc;
    if (backend == "hip") {
      wanted.library = setup.host.hip.runtime;
      wanted.compilers = setup.host.hip.compilers;
    }
    setup.discovery =
        discover_targets(wanted, request.allow_busy, run_options(request).timeout_seconds, setup.warm);
  };
  const bool automatic = request.backend.empty() || request.backend == "auto";
  const std::string backend = automatic ? likely_backend(setup.host.gpus) : request.backend;
  // Under WSL, and in some sandboxes, only the driver library shows that there is a GPU.
  if (automatic && backend == "cpu" && !setup.host.cuda_driver_library.empty()) discover("cuda");
  // Codes from 800 on, but for the unknown error 999, come only from a CUDA driver that has a GPU to refuse.
  const auto refusal = explain_driver_error("cuda", setup.discovery.error);
  if (setup.discovery.targets.empty() && (!refusal || refusal->code < 800 || refusal->code == 999))
    discover(backend);

  const std::vector<Target>& visible = setup.discovery.targets;
  if (setup.discovery.too_old) {
    setup.findings.push_back(
        {"hip-too-old",
         Severity::warning,
         setup.discovery.error + ".",
         "Install ROCm 6 or later, or name another libamdhip64 in FMOE_HIP.",
         {{"library", setup.host.hip.runtime}, {"version", setup.discovery.api_version}}});
    return setup;
  }
  if (!visible.empty() && visible.front().report.evidence == "simulation") {
    setup.findings.push_back({"simulated-runtime", Severity::note,
                              setup.host.hip.runtime + " is a simulated HIP runtime: no GPU ran anything."});
  }
  if (visible.empty()) {
    setup.findings.push_back(unusable_finding(setup));
    return setup;
  }
  leave_out_integrated_gpus(setup);
  for (const Target& target : visible) {
    if (request.devices.empty() && !contains(setup.left_out, target.request.index))
      setup.targets.push_back(target);
  }
  for (const int index : request.devices) {
    if (index >= std::ssize(visible)) {
      throw UsageError(fmt::format("--device {}: the {} back end has {}", index, setup.backend,
                                   count_of(visible.size(), "device")));
    }
    setup.targets.push_back(visible[index]);
  }
  return setup;
}

void for_usable_targets(Setup& setup, Judgement& whole, const std::function<void(const Target&)>& body) {
  if (setup.targets.empty())
    whole.worsen(Verdict::unverified, "no GPU could be exercised: " + setup.discovery.error);
  for (Target& target : setup.targets) {
    if (target.usable()) prepare_target(target);
    if (target.usable()) {
      body(target);
    } else {
      whole.worsen(Verdict::unverified, target.report.id + " was not checked: " + target.report.not_run);
    }
  }
}

std::vector<Implementation> builtin_implementations() { return known_implementations({}); }

Overrides current_overrides() { return read_overrides(process_variables(), builtin_implementations()); }

Variables current_fingerprint(const Host& host) { return fingerprint_of(host, builtin_implementations()); }

RunOptions run_options(const Request& request) {
  RunOptions run{.level = request.level,
                 .seed = request.seed,
                 .only = request.only,
                 .skip = request.skip,
                 .model = request.model,
                 .hunt = request.hunt,
                 .progress = request.progress};
  run.timeout_seconds = request.timeout.value_or(run.timeout_seconds);
  run.interpreted_timeout_seconds = request.timeout.value_or(run.interpreted_timeout_seconds);
  return run;
}

}  // namespace fmoe
