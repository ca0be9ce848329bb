#include "core/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr size_t kKeptOutput = 600;
constexpr double kSecondsToExit = 2;
// A driver can take this long to tear down a context with a running kernel.
constexpr double kSecondsToDie = 20;

struct DeadlinePassed : std::exception {};

void require(bool succeeded) {
  if (!succeeded)
    throw WorkerLost(fmt::format("cannot start a worker: {}", std::strerror(errno)), false, false);
}

// Runs between fork and exec of a threaded process: async-signal-safe calls only.
[[noreturn]] void become_worker(pid_t parent, int socket, int output, char** arguments, char** variables) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(127);
  setpgid(0, 0);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  // Lift both clear of 0..3 first: either may already be one of those.
  socket = fcntl(socket, F_DUPFD_CLOEXEC, 10);
  output = fcntl(output, F_DUPFD_CLOEXEC, 10);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  dup2(socket, kWorkerDescriptor);
  close(STDIN_FILENO);
  open("/dev/null", O_RDONLY);
  execve(arguments[0], arguments, variables);
  constexpr std::string_view kFailure = "the program cannot be executed\n";
  [[maybe_unused]] const ssize_t ignored = write(STDERR_FILENO, kFailure.data(), kFailure.size());
  _exit(127);
}

std::string describe_end(int status) {
  if (WIFSIGNALED(status)) {
    return fmt::format("the worker died of signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  }
  return fmt::format("the worker exited with status {}", WEXITSTATUS(status));
}

}  // namespace

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

Clock::time_point deadline_in(double seconds) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

WorkerProcess::WorkerProcess(const Command& command) {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
  m_socket = Descriptor(ends[0]);
  const Descriptor child_socket(ends[1]);
  require(pipe2(ends.data(), O_CLOEXEC) == 0);
  m_output = Descriptor(ends[0]);
  const Descriptor child_output(ends[1]);
  fcntl(m_socket.get(), F_SETFL, O_NONBLOCK);
  fcntl(m_output.get(), F_SETFL, O_NONBLOCK);

  Variables merged = command.variables;
  merged.merge(process_variables());
  std::vector<std::string> assignments;
  for (const auto& [name, value] : merged) assignments.push_back(fmt::format("{}={}", name, value));
  std::vector<std::string> arguments = command.arguments;
  std::vector<char*> argv = c_strings(arguments);
  std::vector<char*> envp = c_strings(assignments);

  const pid_t parent = getpid();
  m_pid = fork();
  require(m_pid >= 0);
  if (m_pid == 0) become_worker(parent, child_socket.get(), child_output.get(), argv.data(), envp.data());
}

WorkerProcess::~WorkerProcess() {
  if (m_killed) return;
  // End of input asks it to leave, which lets a profiler or sanitizer write its report.
  shutdown(m_socket.get(), SHUT_RDWR);
  ends_within(kSecondsToExit);
  kill_group();
}

Message WorkerProcess::request(const Message& message, Clock::time_point deadline) {
  Channel channel(m_socket.get(), [&](short events) { wait_for_socket(events, deadline); });
  try {
    channel.send(message);
    return channel.receive();
  } catch (const DeadlinePassed&) {
    give_up(true);
  } catch (const ChannelClosed&) {
    give_up(false);
  }
}

void WorkerProcess::wait_for_socket(short events, Clock::time_point deadline) {
  while (Clock::now() < deadline) {
    std::array<pollfd, 2> watched = {{{m_socket.get(), events, 0}, {m_output.get(), POLLIN, 0}}};
    const int ready = poll(watched.data(), watched.size(), 100);
    if (watched[1].revents != 0) drain_output();
    if (watched[0].revents != 0) return;
    // A child of the worker can hold the socket open after the worker has died.
    if (ready == 0 && ends_within(0)) throw ChannelClosed("worker ended");
  }
  throw DeadlinePassed();
}

void WorkerProcess::drain_output() {
  std::array<char, 65536> chunk{};
  const ssize_t count = read(m_output.get(), chunk.data(), chunk.size());
  if (count == 0) m_output = Descriptor();
  if (count > 0) m_printed.append(chunk.data(), count);
  if (m_printed.size() > kKeptOutput) m_printed.erase(0, m_printed.size() - kKeptOutput);
}

bool WorkerProcess::ends_within(double seconds) {
  const Clock::time_point deadline = deadline_in(seconds);
  while (!m_wait_status) {
    int status = 0;
    if (waitpid(m_pid, &status, WNOHANG) != 0) {
      m_wait_status = status;
    } else if (Clock::now() >= deadline) {
      return false;
    } else {
      drain_output();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  return true;
}

void WorkerProcess::abandon() {
  m_killed = true;
  kill(-m_pid, SIGKILL);
  if (!m_wait_status) kill(m_pid, SIGKILL);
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
  if (ended_itself) what = describe_end(m_wait_status.value_or(0));
  if (!dead) what += fmt::format("; process {} survived SIGKILL and was abandoned", m_pid);
  if (const std::string printed = one_line(m_printed); !printed.empty()) what += "; it printed: " + printed;
  throw WorkerLost(what, timed_out, !dead);
}

}  // namespace fmoe
