#pragma once

#include "core/child.hpp"
#include "spec/served.hpp"

namespace fmoe {

// The first argument that makes the executable ggml's worker.
constexpr std::string_view kGgmlWorkerFlag = "--ggml-worker";

// One MoE block on the user's ggml, until the parent hangs up. It answers harness/layer_worker.cpp, as
// python/fmoe_worker/layer/session.py does for the other engines.
int serve_as_ggml_worker();

// `gpu_plugin` is one of ollama's libraries for a GPU, or empty. ggml reads its variables only once.
Command ggml_worker_command(const GgmlInstallation& installation, const std::string& gpu_plugin,
                            Variables variables);

}  // namespace fmoe
