#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "core/channel.hpp"
#include "core/environment.hpp"
#include "core/files.hpp"

namespace fmoe {

using Clock = std::chrono::steady_clock;

Clock::time_point deadline_in(double seconds);

// Null-terminated, for exec.
std::vector<char*> c_strings(std::vector<std::string>& strings);

// The descriptor on which a worker talks to its parent.
constexpr int kWorkerDescriptor = 3;

struct Command {
  std::vector<std::string> arguments;  // The first is the program's path.
  Variables variables;                 // Added to the parent's.
};

// A worker died or missed its deadline. It has been killed and is of no further use.
class WorkerLost : public std::runtime_error {
 public:
  WorkerLost(const std::string& what, bool timed_out, bool survived_kill)
      : std::runtime_error(what), timed_out(timed_out), survived_kill(survived_kill) {}

  bool timed_out;
  bool survived_kill;
};

// A child that answers requests on kWorkerDescriptor; the end of what it prints is kept.
// The kernel kills it when the thread that started it ends, so that thread must outlive it.
class WorkerProcess {
 public:
  explicit WorkerProcess(const Command& command);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // Throws WorkerLost.
  Message request(const Message& message, Clock::time_point deadline);
  // Kills it without waiting: a GPU driver is slow to let a process go.
  void abandon();

 private:
  void wait_for_socket(short events, Clock::time_point deadline);
  void drain_output();
  bool ends_within(double seconds);
  bool kill_group();
  [[noreturn]] void give_up(bool timed_out);

  pid_t m_pid = -1;
  bool m_killed = false;
  std::optional<int> m_wait_status;
  Descriptor m_socket;
  Descriptor m_output;
  std::string m_printed;
};

}  // namespace fmoe
