#include "core/child.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include <fmt/format.h>

#include "core/deadline.hpp"
#include "core/files.hpp"

namespace fmoe {
namespace {

// A copy that is clear of 0..3. The original is one of those when the parent was started with them closed.
int lifted(int descriptor) {
  return descriptor > kWorkerDescriptor ? descriptor
                                        : fcntl(descriptor, F_DUPFD_CLOEXEC, kWorkerDescriptor + 1);
}

// Runs between fork and exec of a threaded process: async-signal-safe calls only. Returns only on failure.
void become_program(const ChildStreams& streams, char** arguments, char** variables) {
  const int out = lifted(streams.out);
  const int err = lifted(streams.err);
  if (streams.channel) {
    setpgid(0, 0);
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    if (dup2(lifted(*streams.channel), kWorkerDescriptor) < 0) return;
  }
  if (dup2(out, STDOUT_FILENO) < 0 || dup2(err, STDERR_FILENO) < 0) return;
  close(STDIN_FILENO);
  open("/dev/null", O_RDONLY);
  execve(arguments[0], arguments, variables);
}

}  // namespace

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

void require_to_start(bool succeeded, const Command& command) {
  if (succeeded) return;
  const int cause = errno;
  throw CannotStart(fmt::format("cannot start {}: {}{}", command.arguments.front(), std::strerror(cause),
                                cause == EAGAIN ? " (a limit on processes, such as ulimit -u)" : ""));
}

ChildProcess::ChildProcess(const Command& command, const ChildStreams& streams, int orphan_signal) {
  Variables merged = command.variables;
  merged.merge(process_variables());
  std::vector<std::string> assignments;
  for (const auto& [name, value] : merged) assignments.push_back(fmt::format("{}={}", name, value));
  std::vector<std::string> arguments = command.arguments;
  std::vector<char*> argv = c_strings(arguments);
  std::vector<char*> envp = c_strings(assignments);

  // The child sends its errno here if it cannot become the program. A successful exec closes the pipe.
  std::array<int, 2> ends{};
  require_to_start(pipe2(ends.data(), O_CLOEXEC) == 0, command);
  const Descriptor failure(ends[0]);
  Descriptor childs_end(ends[1]);

  const pid_t parent = getpid();
  m_pid = fork();
  require_to_start(m_pid >= 0, command);
  if (m_pid == 0) {
    const int report = lifted(childs_end.get());
    prctl(PR_SET_PDEATHSIG, orphan_signal);
    if (getppid() == parent) become_program(streams, argv.data(), envp.data());
    const int cause = errno;
    [[maybe_unused]] const ssize_t ignored = write(report, &cause, sizeof cause);
    _exit(127);
  }
  m_reap = [pid = m_pid] {
    int status = 0;
    return waitpid(pid, &status, WNOHANG) != 0 ? std::optional(status) : std::nullopt;
  };
  childs_end = Descriptor();
  int cause = 0;
  if (TEMP_FAILURE_RETRY(read(failure.get(), &cause, sizeof cause)) <= 0) return;
  waitpid(m_pid, nullptr, 0);
  errno = cause;
  require_to_start(false, command);
}

bool ChildProcess::ends_within(double seconds, const std::function<bool()>& keep_waiting) {
  Deadline deadline(seconds);
  // Workers end within a millisecond or two, and srun takes minutes.
  for (int naps = 0; !m_wait_status; ++naps) {
    if (const std::optional<int> status = m_reap()) {
      m_wait_status = status;
    } else if (deadline.passed() || !keep_waiting()) {
      return false;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(naps < 1000 ? 1 : 20));
    }
  }
  return true;
}

void ChildProcess::signal(int number) const {
  if (!m_wait_status) kill(m_pid, number);
}

}  // namespace fmoe
