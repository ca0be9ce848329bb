#pragma once

#include "core/process.hpp"
#include "runtime/backend.hpp"
#include "suites/case.hpp"

namespace fmoe {

// The first argument that makes the executable a worker.
constexpr std::string_view kWorkerFlag = "--worker";

// Runs our kernels or one plug-in on request, until the parent hangs up. It never sees a reference.
// docs/architecture.md has the protocol, which the Python worker speaks too.
int serve_as_worker();

Command native_worker_command();

FMOE_DECLARE_JSON(DeviceInfo);
FMOE_DECLARE_JSON(DeviceList);
FMOE_DECLARE_JSON(DeviceRequest);

}  // namespace fmoe
