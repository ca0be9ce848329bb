#include "harness/warm_processes.hpp"

#include <utility>

namespace fmoe {

std::shared_ptr<SharedProcess> WarmProcesses::new_lister() {
  const std::lock_guard lock(m_mutex);
  return m_lister = std::make_shared<SharedProcess>();
}

std::shared_ptr<SharedProcess> WarmProcesses::of_device(const std::string& device) {
  const std::lock_guard lock(m_mutex);
  std::shared_ptr<SharedProcess>& process = m_of_devices[device];
  if (!process) process = m_lister ? std::exchange(m_lister, nullptr) : std::make_shared<SharedProcess>();
  return process;
}

void WarmProcesses::drop(const std::string& device) {
  const std::lock_guard lock(m_mutex);
  m_of_devices.erase(device);
}

void WarmProcesses::drop_all() {
  const std::lock_guard lock(m_mutex);
  m_lister.reset();
  m_of_devices.clear();
}

}  // namespace fmoe
