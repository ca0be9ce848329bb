#include "harness/shared_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstring>

#include "harness/worker/worker.hpp"

namespace fmoe {
namespace {

class RemoteSession final : public Worker {
 public:
  RemoteSession(KeptProcess& process, Descriptor socket) : m_process(process), m_socket(std::move(socket)) {}

  Message request(const Message& message, Deadline& deadline) override {
    Channel channel(m_socket.get(), [&](short events) {
      for (pollfd socket{m_socket.get(), events, 0}; !deadline.passed();) {
        if (poll(&socket, 1, Deadline::kLookInterval.count()) > 0) return;
      }
      throw m_process.give_up(true);
    });
    try {
      channel.send(message);
      return channel.receive();
    } catch (const ChannelClosed&) {
      throw m_process.give_up(false);
    }
  }

  pid_t pid() const override { return m_process.pid(); }

 private:
  KeptProcess& m_process;
  Descriptor m_socket;
};

}  // namespace

// Streams that share one of CUDA's queues wait for each other, which could hide a missing wait, and a
// trainer's environment often asks for a single queue. Eight is the default; more make a context slow to
// start.
SharedProcess::SharedProcess()
    : m_process({native_worker_command().arguments, {{"CUDA_DEVICE_MAX_CONNECTIONS", "8"}}}) {}

std::unique_ptr<Worker> SharedProcess::add_session() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw never_started(std::strerror(errno));
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  fcntl(ours.get(), F_SETFL, O_NONBLOCK);
  const Json reply = m_process.ask({{"do", "add_session"}}, {theirs.get()});
  if (reply.at("status") != Status::pass) throw never_started(reply.value("detail", ""));
  return std::make_unique<RemoteSession>(m_process, std::move(ours));
}

}  // namespace fmoe
