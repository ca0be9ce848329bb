#pragma once

// The part of the CUDA driver API that we call, declared here so that no toolkit is needed to build.

#include <cstdint>

#include "runtime/shared_library.hpp"

namespace fmoe::cuda {

using Handle = void*;

enum class Attribute { compute_mode = 20, major = 75, minor = 76 };

// Throws DeviceError, or OutOfMemory, with the error's name.
void check(int result, const char* call);

template <typename... Arguments>
class Call {
 public:
  Call(const SharedLibrary& library, const char* symbol)
      : m_symbol(symbol), m_function(library.require<int(Arguments...)>(symbol)) {}

  void operator()(Arguments... arguments) const { check(m_function(arguments...), m_symbol); }
  // For clean-up, where an error must not replace the first one.
  int unchecked(Arguments... arguments) const { return m_function(arguments...); }

 private:
  const char* m_symbol;
  int (*m_function)(Arguments...);
};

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

// Every symbol exists from CUDA 11.4 on. Device pointers travel as void*, which has their size.
struct Driver {
  SharedLibrary library{"libcuda.so.1"};
  Call<int, const char**> error_name{library, "cuGetErrorName"};
  Call<int, const char**> error_string{library, "cuGetErrorString"};
  Call<unsigned> init{library, "cuInit"};
  Call<int*> version{library, "cuDriverGetVersion"};
  Call<int*> device_count{library, "cuDeviceGetCount"};
  Call<int*, int> device_get{library, "cuDeviceGet"};
  Call<char*, int, int> device_name{library, "cuDeviceGetName"};
  Call<uint8_t*, int> device_uuid{library, "cuDeviceGetUuid_v2"};
  Call<char*, int, int> device_pci{library, "cuDeviceGetPCIBusId"};
  Call<int*, Attribute, int> device_attribute{library, "cuDeviceGetAttribute"};
  Call<Handle*, int> context_retain{library, "cuDevicePrimaryCtxRetain"};
  Call<int> context_release{library, "cuDevicePrimaryCtxRelease_v2"};
  Call<Handle> context_set_current{library, "cuCtxSetCurrent"};
  Call<> context_synchronize{library, "cuCtxSynchronize"};
  Call<void**, size_t> allocate{library, "cuMemAlloc_v2"};
  Call<void*> free{library, "cuMemFree_v2"};
  Call<void*, const void*, size_t, Handle> upload{library, "cuMemcpyHtoDAsync_v2"};
  Call<void*, const void*, size_t, Handle> download{library, "cuMemcpyDtoHAsync_v2"};
  Call<void*, unsigned, size_t, Handle> fill{library, "cuMemsetD32Async"};
  Call<Handle*, unsigned> stream_create{library, "cuStreamCreate"};
  Call<Handle> stream_destroy{library, "cuStreamDestroy_v2"};
  Call<Handle> stream_synchronize{library, "cuStreamSynchronize"};
  Call<Handle, int> begin_capture{library, "cuStreamBeginCapture_v2"};
  Call<Handle, Handle*> end_capture{library, "cuStreamEndCapture"};
  Call<Handle*, Handle, unsigned long long> graph_instantiate{library, "cuGraphInstantiateWithFlags"};
  Call<Handle, Handle> graph_launch{library, "cuGraphLaunch"};
  Call<Handle> graph_destroy{library, "cuGraphDestroy"};
  Call<Handle> executable_destroy{library, "cuGraphExecDestroy"};
  Call<Handle*, const void*> module_load{library, "cuModuleLoadData"};
  Call<Handle> module_unload{library, "cuModuleUnload"};
  Call<Handle*, Handle, const char*> module_function{library, "cuModuleGetFunction"};
  Call<void**, size_t*, Handle, const char*> module_global{library, "cuModuleGetGlobal_v2"};
  Call<Kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, const void**,
       void**>
      launch{library, "cuLaunchKernel"};
  // Null before CUDA 11.8.
  using LaunchExtended = int(const LaunchConfig*, Kernel, const void**, void**);
  LaunchExtended* launch_extended = library.find<LaunchExtended>("cuLaunchKernelEx");
};

// Loads the driver on first use. Throws DeviceError when it is missing or too old.
const Driver& driver();

}  // namespace fmoe::cuda
