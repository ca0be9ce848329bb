#pragma once

#include "runtime/cuda/driver.hpp"

namespace fmoe::cuda {

// What a Kernel points to on this back end.
struct CudaKernel {
  Handle function;
  bool can_start_early;
};

std::unique_ptr<Stream> create_stream(Handle context);

}  // namespace fmoe::cuda
