#pragma once

#include <functional>

#include "runtime/gpu/api.hpp"

namespace fmoe::gpu {

struct Code {
  std::string compiler;
  std::string image;
};

// NVRTC or hipRTC. Either may kill the process instead of returning an error.
class Compiler {
 public:
  Compiler(const std::string& path, Vendor vendor) : m_library(path, vendor) {}

  const SharedLibrary& library() const { return m_library; }

  // Cached on the library, the flags and the source. Throws DeviceError with the compiler's log.
  std::string compile(const Program& program, const std::vector<std::string>& flags,
                      const std::string& cache_directory) const;

 private:
  std::string compile_now(const Program& program, const std::vector<std::string>& flags) const;

  VendorLibrary m_library;
};

// Nothing when the build does not have that file.
std::optional<std::string> prebuilt_image(const Program& program, bool plantable, const std::string& ending);

// Offers `load` the code of each compiler in turn, then the embedded code, until it does not throw.
CodeOrigin load_code(const std::vector<std::string>& compilers,
                     const std::function<Code(const std::string& library)>& compile,
                     const std::function<Code()>& embedded,
                     const std::function<void(const std::string& image)>& load);

}  // namespace fmoe::gpu
