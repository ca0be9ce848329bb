#pragma once

#include <functional>

#include "runtime/backend.hpp"

namespace fmoe::cuda {

struct CodeTarget {
  int arch;            // 90 for sm_90.
  int driver_version;  // 13000 for CUDA 13.0.
  bool plantable;
};

// Offers `load` a cubin from each usable NVRTC in turn, then the embedded PTX, until it does not throw.
CodeOrigin load_code(const Program& program, const CodeTarget& target, const DeviceRequest& request,
                     const std::function<void(const std::string& image)>& load);

}  // namespace fmoe::cuda
