#pragma once

#include <mutex>

#include "runtime/gpu/gpu_stream.hpp"

namespace fmoe::cuda {

using gpu::Handle;

enum Attribute { kComputeMode = 20, kMajor = 75, kMinor = 76, kStreamMemoryOperations = 122 };

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

class Driver final : public gpu::Api {
 public:
  Driver() : Api("libcuda.so.1", gpu::Vendor::cuda) { get_version(&version); }

  void copy(void* destination, const void* source, size_t bytes, Handle stream) const override {
    copy_any(destination, source, bytes, stream);
  }
  void wait_value(Handle stream, void* signal, uint64_t least) const override {
    wait(stream, signal, least, 0);
  }

  Handle current_context() const override {
    Handle context = nullptr;
    context_get_current(&context);
    return context;
  }

  void allow_shared_memory(const Launch& launch) const override {
    constexpr int kMostDynamicSharedBytes = 8;
    if (launch.shared_bytes <= size_t{48} << 10) return;
    // The allowance only rises, since another thread may be about to launch the same kernel with more.
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    const auto& kernel = *static_cast<const gpu::LoadedKernel*>(launch.kernel);
    if (launch.shared_bytes <= kernel.allowed_shared_bytes) return;
    set_function_attribute(kernel.function, kMostDynamicSharedBytes, static_cast<int>(launch.shared_bytes));
    kernel.allowed_shared_bytes = launch.shared_bytes;
  }

  bool launch_early(const Launch& launch, Handle stream) const override {
    static constexpr LaunchAttribute kProgrammaticLaunch = {6, {1}};
    const auto& kernel = *static_cast<const gpu::LoadedKernel*>(launch.kernel);
    // Graphs can hold such launches from CUDA 12.3 on.
    if (!kernel.waits_for_previous_kernel || version < 12030 || !launch_extended.exists()) return false;
    const void* parameter = launch.arguments.data();
    const LaunchConfig config{{static_cast<unsigned>(launch.blocks), 1, 1},
                              {static_cast<unsigned>(launch.threads), 1, 1},
                              static_cast<unsigned>(launch.shared_bytes),
                              stream,
                              &kProgrammaticLaunch,
                              1};
    launch_extended(&config, kernel.function, &parameter, nullptr);
    return true;
  }

  int version = 0;  // 13000 for CUDA 13.0.
  gpu::Call<int*> get_version{library, "cuDriverGetVersion"};
  gpu::Call<int*, int> device_get{library, "cuDeviceGet"};
  gpu::Call<Handle*, int> context_retain{library, "cuDevicePrimaryCtxRetain"};
  gpu::Call<int> context_release{library, "cuDevicePrimaryCtxRelease_v2"};
  gpu::Call<Handle> context_set_current{library, "cuCtxSetCurrent"};
  gpu::Call<Handle*> context_get_current{library, "cuCtxGetCurrent"};
  gpu::Call<void*, const void*, size_t, Handle> copy_any{library, "cuMemcpyAsync"};
  gpu::OptionalCall<int, unsigned> set_context_flags{library, "cuDevicePrimaryCtxSetFlags_v2"};
  gpu::OptionalCall<Handle, int, int> set_function_attribute{library, "cuFuncSetAttribute"};
  gpu::OptionalCall<Handle, unsigned> enable_peer{library, "cuCtxEnablePeerAccess"};
  gpu::OptionalCall<Handle, void*, uint64_t, unsigned> wait{library, "cuStreamWaitValue64_v2"};
  gpu::OptionalCall<const LaunchConfig*, Kernel, const void**, void**> launch_extended{library,
                                                                                       "cuLaunchKernelEx"};
};

}  // namespace fmoe::cuda
