#pragma once

// The part of the CUDA driver API that we call, declared here so that no toolkit is needed to build.

#include <cstdint>

#include "runtime/shared_library.hpp"

namespace fmoe::cuda {

using Handle = void*;

enum class Attribute { compute_mode = 20, major = 75, minor = 76, stream_memory_operations = 122 };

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

// For what only later drivers have.
template <typename... Arguments>
class OptionalCall {
 public:
  OptionalCall(const SharedLibrary& library, const char* symbol)
      : m_symbol(symbol), m_function(library.find<int(Arguments...)>(symbol)) {}

  bool exists() const { return m_function != nullptr; }
  void operator()(Arguments... arguments) const {
    if (!exists()) throw DeviceError(std::string("the driver has no ") + m_symbol);
    check(m_function(arguments...), m_symbol);
  }

 private:
  const char* m_symbol;
  int (*m_function)(Arguments...);
};

struct BatchNodeParameters {
  Handle context;
  unsigned count;
  void* operations;
  unsigned flags;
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

// Every Call exists from CUDA 11.4 on. Device pointers travel as void*, which has their size.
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
  Call<void**, size_t, unsigned> allocate_pinned{library, "cuMemHostAlloc"};
  Call<void*> free_pinned{library, "cuMemFreeHost"};
  Call<size_t*, size_t*> memory_info{library, "cuMemGetInfo_v2"};
  Call<void*, const void*, size_t, Handle> copy{library, "cuMemcpyAsync"};
  Call<Handle, void (*)(void*), void*> call_host{library, "cuLaunchHostFunc"};
  Call<Handle, Handle*, size_t*> graph_nodes{library, "cuGraphGetNodes"};
  // From CUDA 11.7. The older forms of the first two need an option of the kernel module.
  OptionalCall<Handle, void*, uint64_t, unsigned> write_value{library, "cuStreamWriteValue64_v2"};
  OptionalCall<Handle, void*, uint64_t, unsigned> wait_value{library, "cuStreamWaitValue64_v2"};
  OptionalCall<Handle*, Handle, const Handle*, size_t, const BatchNodeParameters*> add_batch_node{
      library, "cuGraphAddBatchMemOpNode"};
  OptionalCall<Handle, int*, uint64_t*, Handle*, const Handle**, size_t*> capture_info{
      library, "cuStreamGetCaptureInfo_v2"};
  OptionalCall<Handle, Handle*, size_t, unsigned> set_dependencies{library,
                                                                   "cuStreamUpdateCaptureDependencies"};
  // From CUDA 11.8.
  OptionalCall<const LaunchConfig*, Kernel, const void**, void**> launch_extended{library,
                                                                                  "cuLaunchKernelEx"};
};

// Loads the driver on first use. Throws DeviceError when it is missing or too old.
const Driver& driver();

}  // namespace fmoe::cuda
