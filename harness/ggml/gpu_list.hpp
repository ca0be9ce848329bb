#pragma once

#include "spec/served.hpp"

namespace fmoe::ggml {

// Asks workers which GPUs the installation can use. Throws Undrivable if its own libraries do not start. One
// of ollama's libraries for a GPU that does not is passed over, as ollama does.
std::vector<GgmlGpu> list_gpus(const GgmlInstallation& installation, double timeout_seconds);

}  // namespace fmoe::ggml
