#pragma once

#include "harness/kept_process.hpp"
#include "spec/footprint.hpp"

namespace fmoe {

// A Python process that imports an engine once, before any context exists, and forks that engine's workers.
// Each is a process like any other: it has its own context, and its crash or hang is its own. Thread-safe.
class ForkServer {
 public:
  // `open` is the first request of any of those workers.
  ForkServer(const Command& command, Json open) : m_process(command), m_open(std::move(open)) {}

  // Forks a worker, which must not outlive this, and has it open its device. Null, with no `reply`, if it has
  // to be started in the usual way: the import failed, or did what a fork cannot inherit, or the server has
  // gone. Throws WorkerLost only for a worker that survived SIGKILL.
  std::unique_ptr<Worker> open_worker(const Json& request, Json& reply, Footprint& footprint);

 private:
  bool has_imported();
  std::unique_ptr<ChildProcess> start(const ChildStreams& streams);
  std::optional<int> reap(pid_t pid);

  KeptProcess m_process;
  Json m_open;
  std::mutex m_importing;
  std::optional<bool> m_has_imported;
};

}  // namespace fmoe
