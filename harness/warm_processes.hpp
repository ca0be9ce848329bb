#pragma once

#include <map>

#include "harness/shared_process.hpp"

namespace fmoe {

// Owns the workers that list and prepare a check's devices, until its lanes have them. That spares the check
// another start of the driver, and another context on each device. Thread-safe.
class WarmProcesses {
 public:
  // A new one to list the devices with. It gets no context by that, so the first device to ask takes it over.
  std::shared_ptr<SharedProcess> new_lister();
  // The same one each time, unless it has been dropped.
  std::shared_ptr<SharedProcess> of_device(const std::string& device);
  void drop(const std::string& device);
  // Each then ends with the last lane that has it, or at once.
  void drop_all();

 private:
  std::mutex m_mutex;
  std::shared_ptr<SharedProcess> m_lister;
  std::map<std::string, std::shared_ptr<SharedProcess>> m_of_devices;
};

}  // namespace fmoe
