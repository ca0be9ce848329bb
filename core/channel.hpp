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

 private:
  void send_bytes(const void* data, size_t size);
  void receive_bytes(void* data, size_t size);
  size_t account(ssize_t transferred, short events);

  int m_fd;
  Wait m_wait;
};

}  // namespace fmoe
