#include "harness/fork_server.hpp"

#include <csignal>

#include "harness/run_options.hpp"

namespace fmoe {

std::unique_ptr<Worker> ForkServer::open_worker(const Json& request, Json& reply, Footprint& footprint) {
  try {
    if (!has_imported()) return nullptr;
    auto worker =
        std::make_unique<WorkerProcess>(m_process.command(), std::bind_front(&ForkServer::start, this));
    Json opened = worker->request({request}, deadline_in(kStartSeconds)).header;
    if (opened.at("status") == Status::pass) {
      footprint.add(opened.at("footprint"));
      reply = std::move(opened);
      return worker;
    }
  } catch (const WorkerLost& lost) {
    if (lost.survived_kill) throw;
  }
  // Unless forking was the cause, an ordinary worker meets it too, and is blamed or excused as usual.
  return nullptr;
}

bool ForkServer::has_imported() {
  const std::lock_guard lock(m_importing);
  if (!m_has_imported) {
    m_has_imported = false;
    m_open["do"] = "import";
    m_has_imported = m_process.ask(m_open).at("status") == Status::pass;
  }
  return *m_has_imported;
}

std::unique_ptr<ChildProcess> ForkServer::start(const ChildStreams& streams) {
  const Json reply = m_process.ask({{"do", "fork"}}, {streams.channel.value(), streams.out});
  const pid_t pid = reply.value("pid", 0);
  if (pid <= 0) throw CannotStart(reply.value("detail", ""));
  return std::make_unique<ChildProcess>(pid, [this, pid] { return reap(pid); });
}

std::optional<int> ForkServer::reap(pid_t pid) {
  try {
    const Json status = m_process.ask({{"do", "reap"}, {"pid", pid}}).at("wait_status");
    return status.is_null() ? std::nullopt : std::optional(status.get<int>());
  } catch (const WorkerLost&) {
    // The kernel kills the workers of a server that has gone.
    return SIGKILL;
  }
}

}  // namespace fmoe
