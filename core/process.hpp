#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/channel.hpp"
#include "core/child.hpp"
#include "core/deadline.hpp"
#include "core/files.hpp"

namespace fmoe {

// A worker could not be started, died or missed its deadline. It has been killed and is of no further use.
class WorkerLost : public std::runtime_error {
 public:
  WorkerLost(const std::string& what, bool timed_out, bool survived_kill, bool started = true)
      : std::runtime_error(what), timed_out(timed_out), survived_kill(survived_kill), started(started) {}

  bool timed_out;
  bool survived_kill;
  // False when it never read its first request: a host limit, exec or the loader stopped it, and no kernel is
  // to blame.
  bool started;
  int signal = 0;  // The one that ended it, unless it was ours.
};

// A child that answers requests on kWorkerDescriptor; the end of what it prints is kept.
// The kernel kills it when the thread that started it ends, so that thread must outlive it.
class WorkerProcess {
 public:
  // Throws WorkerLost.
  explicit WorkerProcess(const Command& command);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // Throws WorkerLost.
  Message request(const Message& message, Deadline& deadline);
  Message request(const Message& message, Deadline&& deadline) { return request(message, deadline); }
  // Kills it without waiting: a GPU driver is slow to let a process go.
  void abandon();

 private:
  void wait_for_socket(short events, Deadline& deadline);
  bool has_started() const;
  void drain_output();
  bool ends_within(double seconds);
  bool kill_group();
  [[noreturn]] void give_up(bool timed_out);

  std::unique_ptr<ChildProcess> m_child;
  bool m_killed = false;
  Descriptor m_socket;
  // Kept until the worker has read from it, to see whether it ever did.
  Descriptor m_workers_socket;
  Descriptor m_output;
  std::string m_printed;
};

}  // namespace fmoe
