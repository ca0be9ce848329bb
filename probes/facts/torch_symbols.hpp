#pragma once

#include "probes/facts/gpu_library.hpp"

namespace fmoe {

// The `library` and first `symbol` that show a package to be built for another torch than the one in the
// folder `torch`. Null when each of `candidates` has a variant that would load, and when files cannot tell.
// `siblings` are all of the package's libraries.
Json missing_torch_symbol(const Tree& tree, const fs::path& torch, GpuLibraries candidates,
                          const std::vector<fs::path>& siblings);

}  // namespace fmoe
