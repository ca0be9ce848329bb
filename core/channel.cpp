#include "core/channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <numeric>
#include <system_error>

namespace fmoe {
namespace {

constexpr uint32_t kLargestHeader = 16U << 20;
constexpr size_t kLargestJoinedBlob = size_t{32} << 10;

// A descriptor travels attached to one byte.
struct DescriptorParcel {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> attachment{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = attachment.data(),
                .msg_controllen = attachment.size()};
};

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

void Channel::send_descriptor(int descriptor) {
  DescriptorParcel parcel;
  cmsghdr* attached = CMSG_FIRSTHDR(&parcel.header);
  *attached = {.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(attached), &descriptor, sizeof descriptor);
  for (size_t sent = 0; sent == 0;) sent = account(sendmsg(m_fd, &parcel.header, MSG_NOSIGNAL), POLLOUT);
}

int Channel::receive_descriptor() {
  DescriptorParcel parcel;
  for (size_t got = 0; got == 0;) got = account(recvmsg(m_fd, &parcel.header, MSG_CMSG_CLOEXEC), POLLIN);
  const cmsghdr* attached = CMSG_FIRSTHDR(&parcel.header);
  // The kernel drops a descriptor that the receiver has no room for.
  if (attached == nullptr) throw std::system_error(EMFILE, std::generic_category());
  int descriptor = -1;
  std::memcpy(&descriptor, CMSG_DATA(attached), sizeof descriptor);
  return descriptor;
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
