#include "harness/worker/guarded_buffer.hpp"

#include <atomic>
#include <cstring>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/parallel.hpp"

namespace fmoe {
namespace {

constexpr size_t kPieceBytes = Staging::kPieceBytes;

// NaN as fp32 and as two bf16, and far out of range as an int32.
uint32_t poison_word(int turn) { return turn % 2 == 0 ? 0x7FA57FA5 : 0xFFDAFFDA; }

std::string digest_of(const std::byte* data, size_t bytes) {
  return digest({reinterpret_cast<const char*>(data), bytes});
}

}  // namespace

GuardedBuffer::GuardedBuffer(Device& device, Stream& stream, Staging& staging, TensorSpec spec,
                             size_t guard_bytes, MirroredArena* arena)
    : m_stream(stream), m_staging(staging), m_spec(std::move(spec)), m_guard_bytes(guard_bytes) {
  const size_t bytes = ceil_div<size_t>(m_spec.bytes(), 4) * 4 + 2 * guard_bytes;
  if (const auto place = arena != nullptr && !m_spec.pinned ? arena->take(bytes) : std::nullopt) {
    m_start = place->on_device;
    m_host_side = place->mirror;
    return;
  }
  m_memory = m_spec.pinned ? device.allocate_pinned(bytes) : device.allocate(bytes);
  m_start = m_memory.get();
  if (m_spec.pinned) m_host_side = m_start;
}

void GuardedBuffer::fill(std::byte* where, uint32_t word, size_t words) {
  if (m_host_side == nullptr) return m_stream.fill(where, word, words);
  std::fill_n(reinterpret_cast<uint32_t*>(m_host_side + (where - m_start)), words, word);
}

void GuardedBuffer::store(std::byte* where, std::span<const std::byte> content) {
  if (m_host_side == nullptr) return m_stream.upload(where, content.data(), content.size());
  std::ranges::copy(content, m_host_side + (where - m_start));
}

std::span<const std::byte> GuardedBuffer::fetch(const std::byte* source, size_t bytes) const {
  if (is_on_host()) return {(m_snapshot != nullptr ? m_snapshot : m_host_side) + (source - m_start), bytes};
  m_stream.download(m_staging.piece(), source, bytes);
  return {m_staging.piece(), bytes};
}

GuardedBuffer GuardedBuffer::snapshot(const std::optional<MirroredArena::Trip>& trip) const {
  GuardedBuffer later = *this;
  const size_t bytes = m_spec.bytes() + 2 * m_guard_bytes;
  if (!m_memory && trip) {
    later.m_snapshot = trip->carrier + (m_host_side - trip->mirror);
  } else if (std::byte* copy = m_host_side != nullptr ? nullptr : m_staging.take(bytes)) {
    m_stream.copy(copy, m_start, bytes);
    later.m_snapshot = copy;
  }
  return later;
}

size_t GuardedBuffer::staged_bytes() const {
  return m_host_side != nullptr ? 0 : 2 * (m_spec.bytes() + m_guard_bytes);
}

void GuardedBuffer::poison(int turn) {
  m_guard_word = poison_word(turn);
  fill(m_start, m_guard_word, ceil_div<size_t>(m_spec.bytes() + 2 * m_guard_bytes, 4));
}

void GuardedBuffer::renew_guards(int turn) {
  // Kernels drop an id that is out of range, so a read past the ids shows only if it finds a valid one.
  const uint32_t word = m_spec.dtype == DType::int32 && turn % 2 == 1 ? 1 : poison_word(turn);
  m_guard_word = word;
  if (m_guard_bytes == 0) return;
  fill(m_start, word, m_guard_bytes / 4);
  fill(address() + m_spec.bytes() / 4 * 4, word, ceil_div<size_t>(m_spec.bytes() % 4 + m_guard_bytes, 4));
}

void GuardedBuffer::write(const Buffer& content, int turn) {
  renew_guards(turn);
  std::byte* staged = m_host_side != nullptr ? nullptr : m_staging.take(content.size());
  if (staged != nullptr) std::ranges::copy(content.as<std::byte>(), staged);
  store(address(), {staged != nullptr ? staged : content.data(), content.size()});
  m_written = content;
}

void GuardedBuffer::load(const std::function<void(std::span<std::byte>)>& next) {
  renew_guards(0);
  for (size_t at = 0; at < m_spec.bytes(); at += kPieceBytes) {
    const std::span piece(m_spec.pinned ? address() + at : m_staging.piece(),
                          std::min(kPieceBytes, m_spec.bytes() - at));
    next(piece);
    m_digests.push_back(digest_of(piece.data(), piece.size()));
    if (m_spec.pinned) continue;
    store(address() + at, piece);
    m_stream.synchronize();
  }
}

Buffer GuardedBuffer::read() const {
  Buffer content(m_spec.bytes());
  for (size_t at = 0; at < content.size(); at += kPieceBytes)
    std::ranges::copy(fetch(address() + at, std::min(kPieceBytes, content.size() - at)), content.data() + at);
  return content;
}

std::optional<std::string> GuardedBuffer::find_damage() const {
  if (auto damage = find_guard_damage(static_cast<int64_t>(m_spec.bytes()))) return damage;
  if (auto damage = find_guard_damage(-static_cast<int64_t>(m_guard_bytes))) return damage;
  return find_change();
}

std::optional<std::string> GuardedBuffer::find_guard_damage(int64_t offset) const {
  std::span<const std::byte> band = fetch(address() + offset, m_guard_bytes);
  const auto element_bytes = static_cast<int64_t>(m_spec.element_bytes());
  // A band that repeats its first word needs only that word checked.
  if (band.size() > 4 && std::memcmp(band.data() + 4, band.data(), band.size() - 4) == 0)
    band = band.first(4);
  for (const std::byte byte : band) {
    if (byte != static_cast<std::byte>(m_guard_word >> 8 * (offset & 3))) {
      const int64_t index = (offset < 0 ? offset - element_bytes + 1 : offset) / element_bytes;
      return fmt::format("wrote {}[{}], outside its {} elements", name(), index,
                         m_spec.bytes() / element_bytes);
    }
    ++offset;
  }
  return std::nullopt;
}

std::optional<std::string> GuardedBuffer::find_change() const {
  if (m_digests.empty() && m_written.size() == 0) return std::nullopt;
  std::atomic<bool> changed = false;
  const size_t threads = is_on_host() ? threads_for(m_spec.bytes() / 16) : 1;
  parallel_for(ceil_div(m_spec.bytes(), kPieceBytes), threads, [&](size_t piece) {
    const size_t at = piece * kPieceBytes;
    const size_t bytes = std::min(kPieceBytes, m_spec.bytes() - at);
    const std::byte* now = fetch(address() + at, bytes).data();
    if (m_digests.empty() ? std::memcmp(now, m_written.data() + at, bytes) != 0
                          : digest_of(now, bytes) != m_digests[piece])
      changed = true;
  });
  if (!changed) return std::nullopt;
  return fmt::format("the input {} does not hold what was written to it", name());
}

}  // namespace fmoe
