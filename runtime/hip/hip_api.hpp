#pragma once

// What HIP has beyond gpu::Api. tests/rocm/abi_check.cpp holds all of it against the real headers.

#include "runtime/gpu/api.hpp"

namespace fmoe::hip {

using gpu::Handle;

enum Attribute { kWarpSize = 87, kCanUseStreamWaitValue = 10013 };

constexpr int kCopyByAddress = 4;
constexpr unsigned kSignalMemory = 2;
constexpr unsigned kCoherentHostMemory = 0x40000000;
constexpr unsigned kWaitAtLeast = 0;
// No attribute gives the target's name. The buffer is oversized, in case the structure grows.
constexpr size_t kArchNameOffset = 1160;
constexpr size_t kPropertiesBytes = 8192;

class HipApi final : public gpu::Api {
 public:
  explicit HipApi(const std::string& path) : Api(path, gpu::Vendor::hip) {}

  void copy(void* destination, const void* source, size_t bytes, Handle stream) const override {
    copy_any(destination, source, bytes, kCopyByAddress, stream);
  }
  void wait_value(Handle stream, void* signal, uint64_t least) const override {
    wait(stream, signal, least, kWaitAtLeast, UINT64_MAX);
  }

  // Only batch nodes ask for it, and the call is deprecated.
  Handle current_context() const override {
    Handle context = nullptr;
    if (context_get_current.exists()) context_get_current.unchecked(&context);
    return context;
  }

  gpu::Call<int> set_device{library, "hipSetDevice"};
  // The name without the suffix keeps HIP 5's layout.
  gpu::Call<void*, int> properties{library, "hipGetDevicePropertiesR0600"};
  gpu::Call<void*, const void*, size_t, int, Handle> copy_any{library, "hipMemcpyAsync"};
  gpu::OptionalCall<int, unsigned> enable_peer{library, "hipDeviceEnablePeerAccess"};
  gpu::OptionalCall<Handle*> context_get_current{library, "hipCtxGetCurrent"};
  gpu::OptionalCall<void**, size_t, unsigned> allocate_with_flags{library, "hipExtMallocWithFlags"};
  gpu::OptionalCall<Handle, void*, uint64_t, unsigned, uint64_t> wait{library, "hipStreamWaitValue64"};
};

}  // namespace fmoe::hip
