#pragma once

#include <string>

#include "runtime/device.hpp"

namespace fmoe {

// A library opened with dlopen. It is never closed: GPU libraries leave threads behind.
class SharedLibrary {
 public:
  // Throws DeviceError with the loader's message.
  explicit SharedLibrary(std::string path);

  template <typename Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

  template <typename Function>
  Function* require(const char* symbol) const {
    Function* function = find<Function>(symbol);
    if (function == nullptr) throw DeviceError(m_path + " has no " + symbol);
    return function;
  }

  const std::string& path() const { return m_path; }

 private:
  void* address_of(const char* symbol) const;

  std::string m_path;
  void* m_handle;
};

}  // namespace fmoe
