#pragma once

#include "runtime/shared_library.hpp"

namespace fmoe::cuda {

class Nvrtc {
 public:
  explicit Nvrtc(const std::string& path);

  int major() const { return m_major; }
  std::string version() const;
  bool supports(int arch) const;

  // Returns a cubin. Throws DeviceError with the compiler's log.
  std::string compile(const Program& program, const std::vector<std::string>& flags) const;

 private:
  SharedLibrary m_library;
  int m_major = 0;
  int m_minor = 0;
};

}  // namespace fmoe::cuda
