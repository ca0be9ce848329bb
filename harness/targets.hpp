#pragma once

#include "harness/run_options.hpp"
#include "runtime/backend.hpp"

namespace fmoe {

// A device that the run covers, whether or not it can be exercised.
struct Target {
  DeviceReport report;
  DeviceRequest request;
  bool exclusive =
      false;  // It takes one worker at a time: by its compute mode, or to leave room for a server.
  size_t memory_bytes = 0;
  std::optional<GgmlGpu> ggml;  // For a layer on ggml, unless this is the CPU.

  bool emulated() const { return report.evidence != "hardware"; }
  bool usable() const { return report.not_run.empty(); }
};

struct Discovery {
  std::string api_version;
  std::vector<Target> targets;
  std::string error;  // Why there is no device, if there is none.
  bool too_old = false;
};

// Asks a worker for the back end's devices. `request.index` is ignored.
Discovery discover_targets(const DeviceRequest& request, bool allow_busy, double timeout_seconds = 120);

// Opens the device and loads our kernels once, which fills the cache. A compiler that kills the worker is
// given up for the next, or the embedded code; a device that still cannot be opened becomes unusable.
std::vector<Finding> prepare_target(Target& target);

}  // namespace fmoe
