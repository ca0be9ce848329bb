#pragma once

#include "runtime/gpu/compiler.hpp"

namespace fmoe::hip {

// A code object for a target such as gfx942.
gpu::Code compile(const std::string& library, const Program& program, const std::string& target,
                  bool plantable, const std::string& cache_directory);

gpu::Code embedded_code(const Program& program, const std::string& target, bool plantable);

}  // namespace fmoe::hip
