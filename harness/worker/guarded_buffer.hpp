#pragma once

#include <functional>
#include <optional>

#include "harness/worker/mirrored_arena.hpp"
#include "harness/worker/staging.hpp"
#include "runtime/device.hpp"
#include "suites/case.hpp"

namespace fmoe {

// A tensor in device or pinned memory, between two guard bands. The rear band starts at the first byte past
// its end.
class GuardedBuffer {
 public:
  // In an arena, it writes and reads only the mirror, which its owner sends and fetches.
  GuardedBuffer(Device& device, Stream& stream, Staging& staging, TensorSpec spec, size_t guard_bytes,
                MirroredArena* arena = nullptr);

  const std::string& name() const { return m_spec.name; }
  bool is_pinned() const { return m_spec.pinned; }
  std::byte* address() const { return m_start + m_guard_bytes; }

  // All three renew the guards. The poison differs between `turn`s, so no one value can pass for it.
  void poison(int turn);
  void write(const Buffer& content, int turn);
  // For weights, whose copy could be gigabytes: `next` fills one piece after another, and only digests are
  // kept.
  void load(const std::function<void(std::span<std::byte>)>& next);

  // The buffer as the work queued so far will leave it, for `read` and `find_damage` once the stream has
  // finished. It is in `trip`, or is queued into the staging memory if it fits: with several workers on a
  // GPU, each wait for a download costs a time slice. Otherwise it holds only until the next call.
  GuardedBuffer snapshot(const std::optional<MirroredArena::Trip>& trip) const;
  // The most that a call takes of the staging memory for it, both ways.
  size_t staged_bytes() const;
  Buffer read() const;
  // The first sign of a write outside it, or of a change since write() or load().
  std::optional<std::string> find_damage() const;

 private:
  void fill(std::byte* where, uint32_t word, size_t words);
  void store(std::byte* where, std::span<const std::byte> content);
  bool is_on_host() const { return m_host_side != nullptr || m_snapshot != nullptr; }
  // At most one of the staging memory's pieces. It holds until the next is fetched.
  std::span<const std::byte> fetch(const std::byte* source, size_t bytes) const;
  void renew_guards(int turn);
  std::optional<std::string> find_guard_damage(int64_t offset) const;
  std::optional<std::string> find_change() const;

  Stream& m_stream;
  Staging& m_staging;
  TensorSpec m_spec;
  size_t m_guard_bytes;
  std::shared_ptr<std::byte> m_memory;  // Null in an arena.
  std::byte* m_start = nullptr;
  std::byte* m_host_side = nullptr;  // Its mirror, or itself when it is pinned.
  const std::byte* m_snapshot = nullptr;
  uint32_t m_guard_word = 0;
  Buffer m_written;
  std::vector<std::string> m_digests;  // Of each piece as loaded.
};

}  // namespace fmoe
