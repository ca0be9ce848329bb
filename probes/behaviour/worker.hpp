#pragma once

#include <string_view>

namespace fmoe {

// The first argument that makes the executable try devices on request, until its parent hangs up.
constexpr std::string_view kProbeWorkerFlag = "--probe-worker";

int serve_as_probe_worker();

}  // namespace fmoe
