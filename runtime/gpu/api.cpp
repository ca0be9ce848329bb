#include "runtime/gpu/api.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe::gpu {

void VendorLibrary::check(int result, const char* call) const {
  if (result == 0) return;
  const auto describe = [&](const char* cuda_name, const char* hip_name, const char* otherwise) {
    const char* text = nullptr;
    if (m_vendor == Vendor::cuda) {
      require<int(int, const char**)>(cuda_name)(result, &text);
    } else {
      text = require<const char*(int)>(hip_name)(result);
    }
    return text != nullptr ? text : otherwise;
  };
  const std::string what = fmt::format("{} failed with {} ({}): {}", call,
                                       describe("cuGetErrorName", "hipGetErrorName", "an error"), result,
                                       describe("cuGetErrorString", "hipGetErrorString", "no description"));
  if (result == kErrorOutOfMemory) throw OutOfMemory(what);
  if (result == kErrorNotSupported) throw Unsupported(what);
  throw DeviceError(what);
}

int Api::attribute(int device, int which) const {
  int value = 0;
  device_attribute(&value, which, device);
  return value;
}

DeviceInfo Api::identify(int device) const {
  std::array<char, 256> name{};
  std::array<char, 32> pci{};
  device_name(name.data(), name.size() - 1, device);
  device_pci.unchecked(pci.data(), pci.size() - 1, device);
  size_t memory_bytes = 0;
  device_memory(&memory_bytes, device);
  return {.name = name.data(), .pci = lower(pci.data()), .memory_bytes = memory_bytes};
}

}  // namespace fmoe::gpu
