#pragma once

#include <optional>

#include "runtime/device.hpp"

namespace fmoe {

// Device memory for a case's small buffers, and a pinned copy of it. All of them then cross in one transfer
// each way, where their own fills, uploads and downloads would be most of a call's time.
class MirroredArena {
 public:
  struct Place {
    std::byte* on_device;
    std::byte* mirror;
  };

  MirroredArena(Device& device, Stream& stream);

  // Nothing for a buffer that is large, or does not fit.
  std::optional<Place> take(size_t bytes);
  void clear() { m_used = kAlignment; }

  size_t used_bytes() const { return m_used; }

  // The mirror's way to the device and back, for one call.
  struct Trip {
    const std::byte* mirror;
    std::byte* carrier;
    uint64_t number;

    // Once the stream has finished: whether what came back is older than what was sent.
    bool is_stale() const;
  };

  // Both only queue their copy. With a pinned `carrier` of `used_bytes`, the mirror is free for the next call
  // at once; otherwise it is its own carrier.
  Trip send(std::byte* carrier);
  void fetch(const Trip& trip);

 private:
  static constexpr size_t kAlignment = 256;

  Stream& m_stream;
  std::shared_ptr<std::byte> m_on_device;
  std::shared_ptr<std::byte> m_mirror;
  size_t m_used = kAlignment;  // It starts with the number of the last send.
  uint64_t m_sends = 0;
};

}  // namespace fmoe
