#include "harness/gpu_turns.hpp"

namespace fmoe {

GpuTurns::Turn::Turn(GpuTurns& turns, bool alone) : m_turns(turns), m_alone(alone) {
  std::unique_lock lock(turns.m_mutex);
  turns.m_asking_alone += alone ? 1 : 0;
  turns.m_changed.wait_for(lock, turns.m_patience,
                           [&] { return (alone ? turns.m_running : turns.m_asking_alone) == 0; });
  ++turns.m_running;
}

GpuTurns::Turn::~Turn() {
  const std::lock_guard lock(m_turns.m_mutex);
  --m_turns.m_running;
  m_turns.m_asking_alone -= m_alone ? 1 : 0;
  m_turns.m_changed.notify_all();
}

}  // namespace fmoe
