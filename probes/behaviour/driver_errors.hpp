#pragma once

#include <optional>
#include <string>

namespace fmoe {

struct DriverError {
  int code;
  const char* cause;
  const char* fix;
};

// For a message such as "cuInit failed with CUDA_ERROR_NO_DEVICE (100): ...". Nothing when it has no code.
std::optional<DriverError> explain_driver_error(const std::string& backend, const std::string& message);

}  // namespace fmoe
