#pragma once

#include "runtime/gpu/api.hpp"

namespace fmoe::gpu {

// What a Kernel points to on a GPU.
struct LoadedKernel {
  Handle function;
  bool waits_for_previous_kernel;
};

std::unique_ptr<Stream> create_stream(const Api& api);

}  // namespace fmoe::gpu
