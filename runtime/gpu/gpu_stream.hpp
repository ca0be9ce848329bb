#pragma once

#include "runtime/gpu/api.hpp"

namespace fmoe::gpu {

// What a Kernel points to on a GPU.
struct LoadedKernel {
  Handle function;
  bool waits_for_previous_kernel;
  mutable size_t allowed_shared_bytes = 0;  // The most that the driver has been told to allow it.
};

// For a process whose threads each drive a stream of their own, before it opens its device. Otherwise a
// capture forbids the other threads to allocate, and each wait for a stream keeps a core from them.
void drive_streams_from_many_threads();
bool streams_have_many_threads();

std::unique_ptr<Stream> create_stream(const Api& api);

// Queues work on whichever stream `handle` holds at the time.
std::unique_ptr<Stream> borrow_stream(const Api& api, const Handle& handle);

}  // namespace fmoe::gpu
