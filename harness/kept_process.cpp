#include "harness/kept_process.hpp"

#include "harness/run_options.hpp"

namespace fmoe {

Json KeptProcess::ask(const Json& request, const std::vector<int>& descriptors) {
  std::unique_lock lock(m_mutex);
  try {
    if (!m_keeper.joinable()) m_keeper = std::jthread([this] { keep(); });
  } catch (const std::system_error& error) {
    throw never_started(error.what());
  }
  m_changed.wait(lock, [&] { return m_process || m_lost; });
  if (m_lost) throw WorkerLost(*m_lost);
  try {
    Deadline deadline(kStartSeconds);
    return m_process.value().exchange({request}, deadline, descriptors).header;
  } catch (const WorkerLost& lost) {
    m_lost = lost;
    throw;
  }
}

WorkerLost KeptProcess::give_up(bool timed_out) {
  const std::lock_guard lock(m_mutex);
  try {
    if (!m_lost && m_process) m_process->give_up(timed_out);
  } catch (const WorkerLost& lost) {
    m_lost = lost;
  }
  if (!m_lost) m_lost = never_started("it is no longer wanted");
  m_changed.notify_all();
  return *m_lost;
}

void KeptProcess::keep() {
  std::unique_lock lock(m_mutex);
  try {
    if (!m_lost) m_process.emplace(m_command);
  } catch (const WorkerLost& lost) {
    m_lost = lost;
  }
  m_changed.notify_all();
  while (!m_changed.wait_for(lock, std::chrono::milliseconds(20), [&] { return m_lost.has_value(); }))
    m_process.value().drain_output();
}

}  // namespace fmoe
