#pragma once

// The host's side of signals.

#include <atomic>
#include <chrono>

#include "runtime/device.hpp"

namespace fmoe {

inline uint64_t read_signal(uint64_t& signal) {
  return std::atomic_ref(signal).load(std::memory_order_acquire);
}

inline void write_signal(uint64_t& signal, uint64_t value) {
  std::atomic_ref(signal).store(value, std::memory_order_release);
}

// Paces a polling loop. A device's write wakes nobody, so this spins for a millisecond, and then naps.
class Backoff {
 public:
  void pause();

 private:
  std::chrono::steady_clock::time_point m_start = std::chrono::steady_clock::now();
};

void wait_for_signal(uint64_t& signal, uint64_t least);

// For back ends whose signals are ordinary pinned memory.
std::vector<Signal> pinned_signals(Device& device, size_t count);

}  // namespace fmoe
