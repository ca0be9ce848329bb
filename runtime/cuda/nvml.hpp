#pragma once

#include <string>

namespace fmoe::cuda {

// Processes with a compute context on the GPU or MIG instance with this UUID (no prefix). An idle MPS server
// and a remote desktop are left out. Zero when NVML is absent or will not say.
int count_compute_processes(const std::string& uuid);

}  // namespace fmoe::cuda
