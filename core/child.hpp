#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/environment.hpp"

namespace fmoe {

// Null-terminated, for exec.
std::vector<char*> c_strings(std::vector<std::string>& strings);

// The descriptor on which a worker talks to its parent.
constexpr int kWorkerDescriptor = 3;

struct Command {
  std::vector<std::string> arguments;  // The first is the program's path.
  Variables variables;                 // Added to the parent's.
};

// The parent's descriptors that a child receives. Its standard input is /dev/null.
struct ChildStreams {
  int out;
  int err;
  // Makes the child a worker: it has this as kWorkerDescriptor, leads a process group and dumps no core.
  std::optional<int> channel;
};

// The host had no process, memory or descriptor to spare, or the program cannot be executed.
class CannotStart : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws CannotStart with errno's text unless the system call succeeded.
void require_to_start(bool succeeded, const Command& command);

// A running program. When the thread that started it ends, the kernel sends it `orphan_signal`.
class ChildProcess {
 public:
  // Throws CannotStart.
  ChildProcess(const Command& command, const ChildStreams& streams, int orphan_signal);
  // For a worker that another process has forked for us. `reap` gives its wait status once it has ended.
  using Reap = std::function<std::optional<int>()>;
  ChildProcess(pid_t pid, Reap reap) : m_pid(pid), m_reap(std::move(reap)) {}
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  pid_t pid() const { return m_pid; }
  // As waitpid gives it, once `ends_within` has seen the end.
  std::optional<int> wait_status() const { return m_wait_status; }

  // Calls `keep_waiting` every few milliseconds, and gives up early when it returns false.
  bool ends_within(double seconds, const std::function<bool()>& keep_waiting);
  // Does nothing once the end has been seen, since the process id may be another's by then.
  void signal(int number) const;

 private:
  pid_t m_pid = -1;
  Reap m_reap;
  std::optional<int> m_wait_status;
};

}  // namespace fmoe
