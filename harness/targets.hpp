#pragma once

#include "harness/run_options.hpp"
#include "runtime/backend.hpp"

namespace fmoe {

class WarmProcesses;

// A device that the run covers, whether or not it can be exercised.
struct Target {
  DeviceReport report;
  DeviceRequest request;
  bool exclusive =
      false;  // It takes one worker at a time: by its compute mode, or to leave room for a server.
  size_t memory_bytes = 0;
  std::optional<GgmlGpu> ggml;  // For a layer on ggml, unless this is the CPU.
  bool may_share = false;  // Our kernels' lanes may be sessions of one process, if there is memory for that.
  size_t free_bytes = 0;   // Once it has been prepared.

  bool emulated() const { return report.evidence != "hardware"; }
  bool usable() const { return report.not_run.empty(); }
};

struct Discovery {
  std::string api_version;
  std::vector<Target> targets;
  std::string error;  // Why there is no device, if there is none.
  bool too_old = false;
};

// Asks a worker for the back end's devices. `request.index` is ignored. With `warm`, a worker that lanes may
// share stays there.
Discovery discover_targets(const DeviceRequest& request, bool allow_busy, double timeout_seconds = 120,
                           WarmProcesses* warm = nullptr);

// Opens the device and loads our kernels once, which fills the cache. A compiler that kills the worker is
// given up for the next, or the embedded code; a device that still cannot be opened becomes unusable.
std::vector<Finding> prepare_target(Target& target, WarmProcesses* warm = nullptr);

}  // namespace fmoe
