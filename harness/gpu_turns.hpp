#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>

namespace fmoe {

// A stream that waits for the CPU keeps the GPU for its whole time slice, and is itself slowed by every other
// process. Other kernels could also hold it back for long enough to hide a missing wait. So workers leave the
// GPU to the handshakes of one process at a time. It is a courtesy: nobody waits past `patience` unless
// handshakes are finishing calls, so a hung worker holds nobody up.
class GpuTurns {
 public:
  // The calls of one party run together. A handshake's party is its process id.
  using Party = int;
  static constexpr Party kAllButHandshakes = 0;

  class Turn {
   public:
    Turn(GpuTurns& turns, Party party);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    GpuTurns& m_turns;
    Party m_party;
  };

  explicit GpuTurns(std::chrono::milliseconds patience = std::chrono::milliseconds(250))
      : m_patience(patience) {}

 private:
  bool admits(Party party) const;

  std::chrono::milliseconds m_patience;
  std::mutex m_mutex;
  std::condition_variable m_changed;
  std::map<Party, int> m_running;
  int m_handshakes = 0;  // Waiting or running.
  size_t m_finished_handshakes = 0;
};

}  // namespace fmoe
