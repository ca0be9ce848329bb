#include "harness/gpu_turns.hpp"

namespace fmoe {

bool GpuTurns::admits(Party party) const {
  return party == kAllButHandshakes ? m_handshakes == 0 : m_running.empty() || m_running.contains(party);
}

GpuTurns::Turn::Turn(GpuTurns& turns, Party party) : m_turns(turns), m_party(party) {
  std::unique_lock lock(turns.m_mutex);
  if (party != kAllButHandshakes) ++turns.m_handshakes;
  for (bool is_moving = true; is_moving && !turns.admits(party);) {
    const size_t finished = turns.m_finished_handshakes;
    turns.m_changed.wait_for(lock, turns.m_patience, [&] { return turns.admits(party); });
    is_moving = turns.m_finished_handshakes != finished;
  }
  if (++turns.m_running[party] == 1) turns.m_changed.notify_all();
}

GpuTurns::Turn::~Turn() {
  const std::lock_guard lock(m_turns.m_mutex);
  if (m_party != kAllButHandshakes) {
    --m_turns.m_handshakes;
    ++m_turns.m_finished_handshakes;
  }
  if (--m_turns.m_running[m_party] > 0) return;
  m_turns.m_running.erase(m_party);
  m_turns.m_changed.notify_all();
}

}  // namespace fmoe
