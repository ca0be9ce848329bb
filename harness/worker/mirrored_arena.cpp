#include "harness/worker/mirrored_arena.hpp"

#include <cstring>

#include "spec/shapes.hpp"

namespace fmoe {
namespace {

constexpr size_t kArenaBytes = size_t{2} << 20;
// The device fills a larger buffer sooner than the host can send it.
constexpr size_t kLargestMirrored = size_t{256} << 10;

}  // namespace

MirroredArena::MirroredArena(Device& device, Stream& stream)
    : m_stream(stream),
      m_on_device(device.allocate(kArenaBytes)),
      m_mirror(device.allocate_pinned(kArenaBytes)) {}

std::optional<MirroredArena::Place> MirroredArena::take(size_t bytes) {
  if (bytes > kLargestMirrored || m_used + bytes > kArenaBytes) return std::nullopt;
  const size_t offset = m_used;
  m_used += ceil_div(bytes, kAlignment) * kAlignment;
  return Place{m_on_device.get() + offset, m_mirror.get() + offset};
}

void MirroredArena::send() {
  std::memcpy(m_mirror.get(), &++m_sends, sizeof m_sends);
  m_stream.upload(m_on_device.get(), m_mirror.get(), m_used);
}

void MirroredArena::fetch() { m_stream.copy(m_mirror.get(), m_on_device.get(), m_used); }

bool MirroredArena::is_stale() const { return std::memcmp(m_mirror.get(), &m_sends, sizeof m_sends) != 0; }

}  // namespace fmoe
