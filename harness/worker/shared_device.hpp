#pragma once

#include <map>
#include <mutex>

#include "runtime/backend.hpp"

namespace fmoe {

class MemoryPool;

// One open device for all the sessions of a process. They share its context and its modules, and reuse each
// other's memory, since freeing any waits for every stream. Thread-safe.
class SharedDevice {
 public:
  // The device as one session sees it, on the session's thread and with one stream.
  class View : public Device {
   public:
    // Lets the memory that the session has dropped be used again. Its stream must be idle.
    virtual void recycle() = 0;
  };

  SharedDevice();
  SharedDevice(const SharedDevice&) = delete;
  SharedDevice& operator=(const SharedDevice&) = delete;
  ~SharedDevice();

  // The first request opens the device. The view must not outlive this.
  std::unique_ptr<View> view(const DeviceRequest& request);

 private:
  class SessionsView;
  class SharedModule;

  SharedModule& module_of(const Program& program, int planted_fault);

  std::mutex m_mutex;
  std::unique_ptr<Device> m_device;
  std::unique_ptr<MemoryPool> m_on_device;
  std::unique_ptr<MemoryPool> m_pinned;
  std::map<std::pair<std::string, int>, std::unique_ptr<SharedModule>> m_modules;
};

}  // namespace fmoe
