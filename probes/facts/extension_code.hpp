#pragma once

// Whether a GPU package's compiled kernels serve this host's GPUs and driver.

#include "probes/facts/gpu_library.hpp"

namespace fmoe {

// Adds to `extension`, which has its `vendor`. `host` holds the facts gathered so far. `is_all` says that
// every library of the package could be read.
void add_code_facts(const Tree& tree, GpuLibraries libraries, bool is_all, const Json& host, Json& extension);

// Such as "sm_80 sm_90 compute_80".
std::string describe_targets(const GpuLibraries& libraries);

}  // namespace fmoe
