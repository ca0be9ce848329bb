#pragma once

#include <functional>
#include <stdexcept>
#include <vector>

#include "core/buffer.hpp"
#include "core/json.hpp"

namespace fmoe {

// On the wire: a 32-bit little-endian length, that much JSON whose "blobs" lists sizes, then the blobs.
struct Message {
  Json header;
  std::vector<Buffer> blobs;
};

// The other end has gone, or sent something that is not a message.
class ChannelClosed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Messages over a stream socket that the caller owns.
class Channel {
 public:
  // Called with POLLIN or POLLOUT when a non-blocking socket is not ready. It may throw.
  using Wait = std::function<void(short events)>;

  explicit Channel(int fd, Wait wait = {}) : m_fd(fd), m_wait(std::move(wait)) {}

  void send(const Message& message);
  Message receive();

  // The same in steps, for blobs too large to hold twice. After the header, take all the blobs at once or
  // their bytes in order; `skip_blobs` drops whatever is left.
  Json receive_header();
  std::vector<Buffer> receive_blobs();
  void receive_blob_bytes(std::span<std::byte> destination);
  void skip_blobs();
  const std::vector<size_t>& blob_sizes() const { return m_blob_sizes; }

  // Gives the other end a copy of an open file, between two messages. The receiver owns its copy.
  void send_descriptor(int descriptor);
  int receive_descriptor();

 private:
  void send_bytes(const void* data, size_t size);
  void receive_bytes(void* data, size_t size);
  size_t account(ssize_t transferred, short events);

  int m_fd;
  Wait m_wait;
  std::vector<size_t> m_blob_sizes;
  size_t m_unread = 0;
};

}  // namespace fmoe
