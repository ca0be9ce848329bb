#pragma once

#include <utility>

#include "runtime/device.hpp"

namespace fmoe {

// Pinned memory through which buffers that are too large to mirror cross to the device and back. A copy from
// ordinary memory is several times slower, and waits for the stream. It is allocated at first use.
class Staging {
 public:
  static constexpr size_t kPieceBytes = size_t{4} << 20;

  // Without `has_room`, `take` gives nothing: the cpu back end's copies cost no wait.
  Staging(Device& device, bool has_room) : m_device(device), m_room_bytes(has_room ? kRoomBytes : 0) {}

  // For one piece of a buffer at a time, which its user waits for.
  std::byte* piece() { return memory(); }

  // For a copy that is only queued. Null once there is no room, until `clear`.
  std::byte* take(size_t bytes) {
    if (m_taken + bytes > m_room_bytes) return nullptr;
    return memory() + kPieceBytes + std::exchange(m_taken, m_taken + bytes);
  }
  void clear() { m_taken = 0; }
  size_t room_bytes() const { return m_room_bytes; }

 private:
  static constexpr size_t kRoomBytes = size_t{8} << 20;

  std::byte* memory() {
    if (!m_memory) m_memory = m_device.allocate_pinned(kPieceBytes + m_room_bytes);
    return m_memory.get();
  }

  Device& m_device;
  size_t m_room_bytes;
  size_t m_taken = 0;
  std::shared_ptr<std::byte> m_memory;
};

}  // namespace fmoe
