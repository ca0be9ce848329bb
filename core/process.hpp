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

// What answers requests: a whole process, or one session of a process that has several.
class Worker {
 public:
  virtual ~Worker() = default;

  // Throws WorkerLost.
  virtual Message request(const Message& message, Deadline& deadline) = 0;
  virtual pid_t pid() const = 0;
};

// A child that answers requests on kWorkerDescriptor; the end of what it prints is kept.
// The kernel kills it when the thread that started it ends, so that thread must outlive it.
class WorkerProcess final : public Worker {
 public:
  // Throws WorkerLost.
  explicit WorkerProcess(const Command& command);
  // The same, but `start` makes the process. It may throw CannotStart.
  using Start = std::function<std::unique_ptr<ChildProcess>(const ChildStreams&)>;
  WorkerProcess(const Command& command, const Start& start);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() override;

  Message request(const Message& message, Deadline& deadline) override {
    return exchange(message, deadline, {});
  }
  Message request(const Message& message, Deadline&& deadline) { return request(message, deadline); }
  // The same, with open files that follow the message.
  Message exchange(const Message& message, Deadline& deadline, const std::vector<int>& descriptors);
  pid_t pid() const override { return m_child->pid(); }
  // Reads what it has printed. A request does so too; without either, it blocks once the pipe is full.
  void drain_output();
  // Kills it, and throws WorkerLost with the cause: its own end, unless it `timed_out`.
  [[noreturn]] void give_up(bool timed_out);
  // Kills it without waiting: a GPU driver is slow to let a process go.
  void abandon();

 private:
  void wait_for_socket(short events, Deadline& deadline);
  bool has_started() const;
  bool ends_within(double seconds);
  bool kill_group();

  std::unique_ptr<ChildProcess> m_child;
  bool m_killed = false;
  Descriptor m_socket;
  // Kept until the worker has read from it, to see whether it ever did.
  Descriptor m_workers_socket;
  Descriptor m_output;
  std::string m_printed;
};

}  // namespace fmoe
