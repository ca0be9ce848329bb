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

MirroredArena::Trip MirroredArena::send(std::byte* carrier) {
  std::memcpy(m_mirror.get(), &++m_sends, sizeof m_sends);
  if (carrier != nullptr) std::memcpy(carrier, m_mirror.get(), m_used);
  const Trip trip{m_mirror.get(), carrier != nullptr ? carrier : m_mirror.get(), m_sends};
  m_stream.upload(m_on_device.get(), trip.carrier, m_used);
  return trip;
}

void MirroredArena::fetch(const Trip& trip) { m_stream.copy(trip.carrier, m_on_device.get(), m_used); }

bool MirroredArena::Trip::is_stale() const { return std::memcmp(carrier, &number, sizeof number) != 0; }

}  // namespace fmoe
