#pragma once

#include "runtime/gpu/compiler.hpp"

namespace fmoe::cuda {

struct CodeTarget {
  int arch;  // 90 for sm_90.
  bool plantable = false;
  std::optional<int> driver_version;  // 13000 for CUDA 13.0.
  std::string cache_directory;
};

// A cubin. Throws Unsupported when that NVRTC does not know the target.
gpu::Code compile(const std::string& library, const Program& program, const CodeTarget& target);

gpu::Code embedded_ptx(const Program& program, const CodeTarget& target);

}  // namespace fmoe::cuda
