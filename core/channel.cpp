#include "core/channel.hpp"

#include <poll.h>
#include <sys/socket.h>

namespace fmoe {
namespace {

constexpr uint32_t kLargestHeader = 16U << 20;

}  // namespace

void Channel::send(const Message& message) {
  Json header = message.header;
  header["blobs"] = Json::array();
  for (const Buffer& blob : message.blobs) header["blobs"].push_back(blob.size());
  const std::string text = dump_json(header);
  const auto length = static_cast<uint32_t>(text.size());
  const std::string frame = std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
  send_bytes(frame.data(), frame.size());
  for (const Buffer& blob : message.blobs) send_bytes(blob.data(), blob.size());
}

Message Channel::receive() {
  uint32_t length = 0;
  receive_bytes(&length, sizeof length);
  if (length > kLargestHeader) throw ChannelClosed("garbled message");
  std::string text(length, '\0');
  receive_bytes(text.data(), length);
  Message message;
  try {
    message.header = parse_json(text, "message");
    for (const Json& size : message.header.at("blobs")) message.blobs.emplace_back(size.get<size_t>());
  } catch (const std::exception&) {
    throw ChannelClosed("garbled message");
  }
  for (const Buffer& blob : message.blobs) receive_bytes(blob.data(), blob.size());
  return message;
}

void Channel::send_bytes(const void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    done += account(::send(m_fd, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL), POLLOUT);
  }
}

void Channel::receive_bytes(void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    done += account(recv(m_fd, static_cast<char*>(data) + done, size - done, 0), POLLIN);
  }
}

size_t Channel::account(ssize_t transferred, short events) {
  if (transferred > 0) return transferred;
  if (transferred == 0 || (errno != EAGAIN && errno != EINTR)) throw ChannelClosed("connection closed");
  if (errno == EAGAIN) m_wait(events);
  return 0;
}

}  // namespace fmoe
