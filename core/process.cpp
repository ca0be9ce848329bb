#include "core/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include <fmt/format.h>

#include "core/compilers.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr size_t kKeptOutput = 600;
constexpr double kSecondsToExit = 2;
// A driver can take this long to tear down a context with a running kernel.
constexpr double kSecondsToDie = 20;

// An engine may compile for many minutes at any first use, which is no hang. Triton does most of that
// inside the worker, between runs of ptxas, so each sight of a compiler starts the wait again, for this long.
constexpr int kMostSecondsOfCompiling = 3600;

struct DeadlinePassed : std::exception {};

std::string describe_end(int status) {
  if (WIFSIGNALED(status)) {
    return fmt::format("the worker died of signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  }
  return fmt::format("the worker exited with status {}", WEXITSTATUS(status));
}

}  // namespace

WorkerProcess::WorkerProcess(const Command& command)
    : WorkerProcess(command, [&](const ChildStreams& streams) {
        return std::make_unique<ChildProcess>(command, streams, SIGKILL);
      }) {}

WorkerProcess::WorkerProcess(const Command& command, const Start& start) {
  try {
    std::array<int, 2> ends{};
    require_to_start(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0, command);
    m_socket = Descriptor(ends[0]);
    m_workers_socket = Descriptor(ends[1]);
    require_to_start(pipe2(ends.data(), O_CLOEXEC) == 0, command);
    m_output = Descriptor(ends[0]);
    const Descriptor workers_output(ends[1]);
    fcntl(m_socket.get(), F_SETFL, O_NONBLOCK);
    fcntl(m_output.get(), F_SETFL, O_NONBLOCK);
    m_child = start({workers_output.get(), workers_output.get(), m_workers_socket.get()});
  } catch (const CannotStart& error) {
    throw WorkerLost(error.what(), false, false, false);
  }
}

WorkerProcess::~WorkerProcess() {
  if (m_killed) return;
  // End of input asks it to leave, which lets a profiler or sanitizer write its report.
  shutdown(m_socket.get(), SHUT_RDWR);
  ends_within(kSecondsToExit);
  kill_group();
}

Message WorkerProcess::exchange(const Message& message, Deadline& deadline,
                                const std::vector<int>& descriptors) {
  Channel channel(m_socket.get(), [&](short events) { wait_for_socket(events, deadline); });
  try {
    channel.send(message);
    for (const int descriptor : descriptors) channel.send_descriptor(descriptor);
    Message reply = channel.receive();
    m_workers_socket = Descriptor();
    return reply;
  } catch (const DeadlinePassed&) {
    give_up(true);
  } catch (const ChannelClosed&) {
    give_up(false);
  }
}

void WorkerProcess::wait_for_socket(short events, Deadline& deadline) {
  Clock::time_point last_look = Clock::now();
  const double allowed = deadline.seconds_left();
  for (int seconds = 0; !deadline.passed();) {
    if (Clock::now() - last_look >= std::chrono::seconds(1)) {
      last_look += std::chrono::seconds(1);
      if (++seconds <= kMostSecondsOfCompiling && descendant_is_compiling()) deadline = Deadline(allowed);
    }
    if (has_started()) m_workers_socket = Descriptor();
    std::array<pollfd, 2> watched = {{{m_socket.get(), events, 0}, {m_output.get(), POLLIN, 0}}};
    const int ready = poll(watched.data(), watched.size(), Deadline::kLookInterval.count());
    if (watched[1].revents != 0) drain_output();
    if (watched[0].revents != 0) return;
    // A child of the worker can hold the socket open after the worker has died.
    if (ready == 0 && ends_within(0)) throw ChannelClosed("worker ended");
  }
  throw DeadlinePassed();
}

bool WorkerProcess::has_started() const {
  int unread = 0;
  return !m_workers_socket.is_open() || ioctl(m_workers_socket.get(), FIONREAD, &unread) != 0 || unread == 0;
}

void WorkerProcess::drain_output() {
  std::array<char, 65536> chunk{};
  const ssize_t count = read(m_output.get(), chunk.data(), chunk.size());
  if (count == 0) m_output = Descriptor();
  if (count > 0) m_printed.append(chunk.data(), count);
  if (m_printed.size() > kKeptOutput) m_printed.erase(0, m_printed.size() - kKeptOutput);
}

bool WorkerProcess::ends_within(double seconds) {
  return m_child->ends_within(seconds, [this] {
    drain_output();
    return true;
  });
}

void WorkerProcess::abandon() {
  m_killed = true;
  kill(-m_child->pid(), SIGKILL);
  m_child->signal(SIGKILL);
}

bool WorkerProcess::kill_group() {
  abandon();
  return ends_within(kSecondsToDie);
}

void WorkerProcess::give_up(bool timed_out) {
  const bool ended_itself = !timed_out && ends_within(kSecondsToExit);
  const bool dead = kill_group();
  drain_output();
  std::string what = timed_out ? "no answer before the deadline" : "the worker broke its connection";
  const int status = m_child->wait_status().value_or(0);
  if (ended_itself) what = describe_end(status);
  const bool started = has_started();
  if (!started) what = "the worker did not start: " + what;
  if (!dead) what += fmt::format("; process {} survived SIGKILL and was abandoned", m_child->pid());
  if (const std::string printed = one_line(m_printed); !printed.empty()) what += "; it printed: " + printed;
  WorkerLost lost(what, timed_out, !dead, started);
  if (ended_itself && WIFSIGNALED(status)) lost.signal = WTERMSIG(status);
  throw WorkerLost(lost);
}

}  // namespace fmoe
