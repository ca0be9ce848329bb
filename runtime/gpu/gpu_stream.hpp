#pragma once

#include "runtime/gpu/api.hpp"

namespace fmoe::gpu {

// What a Kernel points to on a GPU.
struct LoadedKernel {
  Handle function;
  bool waits_for_previous_kernel;
};

std::unique_ptr<Stream> create_stream(const Api& api);

// Queues work on whichever stream `handle` holds at the time.
std::unique_ptr<Stream> borrow_stream(const Api& api, const Handle& handle);

}  // namespace fmoe::gpu
