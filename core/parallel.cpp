#include "core/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "core/environment.hpp"

namespace fmoe {

void parallel_for(size_t count, size_t threads, const std::function<void(size_t)>& body) {
  std::atomic<size_t> next = 0;
  std::exception_ptr first_error;
  std::mutex error_mutex;
  const auto work = [&] {
    for (size_t i = next++; i < count; i = next++) {
      try {
        body(i);
      } catch (...) {
        const std::lock_guard lock(error_mutex);
        if (!first_error) first_error = std::current_exception();
        next = count;
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    try {
      for (size_t i = 1; i < std::min(count, threads); ++i) helpers.emplace_back(work);
    } catch (const std::system_error&) {
      // The host allows no more threads (ulimit -u or -v). Those that did start share the work.
    }
    work();
  }
  if (first_error) std::rethrow_exception(first_error);
}

size_t threads_for(size_t operations) {
  constexpr size_t kOperationsPerThread = size_t{1} << 21;
  if (operations < 2 * kOperationsPerThread) return 1;
  return std::min<size_t>(operations / kOperationsPerThread, std::clamp(usable_cores(), 1, 32));
}

}  // namespace fmoe
