#include "runtime/signals.hpp"

#include <algorithm>
#include <thread>

namespace fmoe {

void Backoff::pause() {
  using namespace std::chrono_literals;
  const auto idle = std::chrono::steady_clock::now() - m_start;
  if (idle < 1ms) {
    // Under some sandboxes a yield takes as long as the whole exchange.
    if (idle > 20us) std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(idle / 32, 500us));
  }
}

void wait_for_signal(uint64_t& signal, uint64_t least) {
  for (Backoff backoff; read_signal(signal) < least;) backoff.pause();
}

std::vector<Signal> pinned_signals(Device& device, size_t count) {
  const std::shared_ptr<std::byte> memory = device.allocate_pinned(count * sizeof(uint64_t));
  std::vector<Signal> signals;
  for (uint64_t& word : std::span(reinterpret_cast<uint64_t*>(memory.get()), count)) {
    word = 0;
    signals.emplace_back(memory, &word);
  }
  return signals;
}

}  // namespace fmoe
