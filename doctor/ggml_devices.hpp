#pragma once

#include "doctor/setup.hpp"

namespace fmoe {

// In place of find_devices, for a layer on ggml: the GPUs that the command would use, as the installation
// itself lists them, or else the CPU. What keeps the layer from running there goes to `discovery.error`.
// Throws UsageError for a --device that is not among them.
Setup find_ggml_devices(const Request& request, const ServeCommand& command,
                        const GgmlInstallation& installation, Setup setup, const std::string& cache);

}  // namespace fmoe
