#include "runtime/cuda/driver.hpp"

#include <fmt/format.h>

namespace fmoe::cuda {

const Driver& driver() {
  static const Driver instance;
  return instance;
}

void check(int result, const char* call) {
  constexpr int kOutOfMemory = 2;
  if (result == 0) return;
  const char* name = nullptr;
  const char* meaning = nullptr;
  driver().error_name.unchecked(result, &name);
  driver().error_string.unchecked(result, &meaning);
  const std::string what =
      fmt::format("{} failed with {} ({}): {}", call, name != nullptr ? name : "an error", result,
                  meaning != nullptr ? meaning : "no description");
  if (result == kOutOfMemory) throw OutOfMemory(what);
  throw DeviceError(what);
}

}  // namespace fmoe::cuda
