#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace fmoe {

// A stream that waits for the CPU keeps the GPU for its whole time slice, and is itself slowed by every other
// process. So workers give a handshake's calls the GPU alone. It is a courtesy: nobody waits past `patience`,
// and a hung worker holds nobody up.
class GpuTurns {
 public:
  class Turn {
   public:
    Turn(GpuTurns& turns, bool alone);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    GpuTurns& m_turns;
    bool m_alone;
  };

  explicit GpuTurns(std::chrono::milliseconds patience = std::chrono::milliseconds(250))
      : m_patience(patience) {}

 private:
  std::chrono::milliseconds m_patience;
  std::mutex m_mutex;
  std::condition_variable m_changed;
  int m_running = 0;
  int m_asking_alone = 0;  // Waiting or running.
};

}  // namespace fmoe
