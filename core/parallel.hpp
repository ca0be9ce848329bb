#pragma once

#include <cstddef>
#include <functional>

namespace fmoe {

// Calls body(0) .. body(count - 1) on up to `threads` threads, the caller's included. Rethrows the first
// exception once all have stopped.
void parallel_for(size_t count, size_t threads, const std::function<void(size_t)>& body);

// Threads worth starting for this many simple operations.
size_t threads_for(size_t operations);

}  // namespace fmoe
