#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <thread>

#include "runtime/device.hpp"

namespace fmoe {

// The CPU's work for one slot. It runs on the coordinator's thread, and returns a view of memory of its own:
// a task that ends after its deadline must not reach the pinned result.
using CpuTask = std::function<std::span<const uint16_t>(size_t slot)>;

// One exchange between a stream and the CPU. At rest `ready` is 0 and `done` is 1.
struct Slot {
  Signal ready;
  Signal done;
  std::shared_ptr<uint16_t> result;  // Pinned.
  size_t result_count = 0;
};

// Serves rung slots one at a time. When a slot waits out the deadline with none served, the coordinator fails
// for good: from then on every slot is answered at once, with NaN.
class Coordinator {
 public:
  Coordinator(std::vector<Slot> slots, CpuTask task, std::chrono::milliseconds deadline);
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;
  // A thread that is stuck in its task is left behind, with everything that the task holds.
  ~Coordinator();

  void set_deadline(std::chrono::milliseconds deadline);
  std::optional<std::string> failure() const;

 private:
  class State;

  std::shared_ptr<State> m_state;
  std::thread m_server;
  std::thread m_watchdog;
};

}  // namespace fmoe
