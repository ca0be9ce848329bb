#include "core/channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <numeric>

namespace fmoe {
namespace {

constexpr uint32_t kLargestHeader = 16U << 20;
constexpr size_t kLargestJoinedBlob = size_t{32} << 10;

}  // namespace

void Channel::send(const Message& message) {
  Json header = message.header;
  header["blobs"] = Json::array();
  for (const Buffer& blob : message.blobs) header["blobs"].push_back(blob.size());
  const std::string text = dump_json(header);
  const auto length = static_cast<uint32_t>(text.size());
  std::string frame = std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
  // Each write may wake the other end, which costs more than copying a small blob.
  auto blob = message.blobs.begin();
  for (; blob != message.blobs.end() && blob->size() <= kLargestJoinedBlob; ++blob)
    frame.append(blob->as<char>().data(), blob->size());
  send_bytes(frame.data(), frame.size());
  for (; blob != message.blobs.end(); ++blob) send_bytes(blob->data(), blob->size());
}

Message Channel::receive() { return {receive_header(), receive_blobs()}; }

Json Channel::receive_header() {
  uint32_t length = 0;
  receive_bytes(&length, sizeof length);
  if (length > kLargestHeader) throw ChannelClosed("garbled message");
  std::string text(length, '\0');
  receive_bytes(text.data(), length);
  try {
    Json header = parse_json(text, "message");
    header.at("blobs").get_to(m_blob_sizes);
    m_unread = std::reduce(m_blob_sizes.begin(), m_blob_sizes.end());
    return header;
  } catch (const std::exception&) {
    throw ChannelClosed("garbled message");
  }
}

std::vector<Buffer> Channel::receive_blobs() {
  std::vector<Buffer> blobs;
  try {
    for (const size_t size : m_blob_sizes) blobs.emplace_back(size);
  } catch (const std::bad_alloc&) {
    throw ChannelClosed("garbled message");
  }
  for (const Buffer& blob : blobs) receive_blob_bytes(blob.as<std::byte>());
  return blobs;
}

void Channel::receive_blob_bytes(std::span<std::byte> destination) {
  if (destination.size() > m_unread)
    throw std::logic_error("the message has fewer bytes than were asked for");
  receive_bytes(destination.data(), destination.size());
  m_unread -= destination.size();
}

void Channel::skip_blobs() {
  std::vector<std::byte> dropped(std::min(m_unread, size_t{1} << 20));
  while (m_unread > 0) receive_blob_bytes(std::span(dropped).first(std::min(m_unread, dropped.size())));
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
