#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "core/process.hpp"

namespace fmoe {

// A worker that several lanes use. It starts with its first request, and is killed with this. Thread-safe.
class KeptProcess {
 public:
  explicit KeptProcess(Command command) : m_command(std::move(command)) {}
  KeptProcess(const KeptProcess&) = delete;
  KeptProcess& operator=(const KeptProcess&) = delete;
  ~KeptProcess() { end(); }

  const Command& command() const { return m_command; }
  // Returns the header of the reply. Throws WorkerLost.
  Json ask(const Json& request, const std::vector<int>& descriptors = {});
  // Once it has answered a request.
  pid_t pid() const { return m_process.value().pid(); }

  // Kills it, unless it has ended. Every caller is given the cause that the first one met.
  WorkerLost give_up(bool timed_out);
  // False if it survived.
  bool end() { return !give_up(true).survived_kill; }

 private:
  void keep();

  Command m_command;
  std::mutex m_mutex;
  std::condition_variable m_changed;
  std::optional<WorkerProcess> m_process;
  std::optional<WorkerLost> m_lost;
  // A worker dies with the thread that started it, and each lane's thread ends in its own time.
  std::jthread m_keeper;
};

// For a worker that never read a request, so that no kernel is to blame.
inline WorkerLost never_started(const std::string& cause) {
  return {"cannot start a worker: " + cause, false, false, false};
}

}  // namespace fmoe
