#pragma once

// The calls that the CUDA driver API and HIP share, declared here so that no toolkit is needed to build.
// Device pointers travel as void*, which has their size.

#include <cstdint>

#include "runtime/shared_library.hpp"

namespace fmoe::gpu {

using Handle = void*;

enum class Vendor { cuda, hip };

class VendorLibrary : public SharedLibrary {
 public:
  VendorLibrary(const std::string& path, Vendor vendor) : SharedLibrary(path), m_vendor(vendor) {}

  const char* pick(const char* cuda_name, const char* hip_name) const {
    return m_vendor == Vendor::cuda ? cuda_name : hip_name;
  }
  // Throws DeviceError, OutOfMemory or Unsupported, with the error's name.
  void check(int result, const char* call) const;

 private:
  Vendor m_vendor;
};

// A symbol that only some versions have is `Optional`. Any other is required at once.
template <bool Optional, typename... Arguments>
class BasicCall {
 public:
  using Signature = int(Arguments...);

  BasicCall(const VendorLibrary& library, const char* symbol)
      : m_library(library),
        m_symbol(symbol),
        m_function(Optional ? library.find<Signature>(symbol) : library.require<Signature>(symbol)) {}
  BasicCall(const VendorLibrary& library, const char* cuda_name, const char* hip_name)
      : BasicCall(library, library.pick(cuda_name, hip_name)) {}

  bool exists() const { return m_function != nullptr; }
  std::string absence() const { return std::string("this runtime has no ") + m_symbol; }

  void operator()(Arguments... arguments) const {
    if (!exists()) throw Unsupported(absence());
    m_library.check(m_function(arguments...), m_symbol);
  }
  // For clean-up, where an error must not replace the first one.
  int unchecked(Arguments... arguments) const { return m_function(arguments...); }

 private:
  const VendorLibrary& m_library;
  const char* m_symbol;
  Signature* m_function;
};

template <typename... Arguments>
using Call = BasicCall<false, Arguments...>;
template <typename... Arguments>
using OptionalCall = BasicCall<true, Arguments...>;

// The vendors agree on all of these.
constexpr int kErrorOutOfMemory = 2;
constexpr int kErrorNotSupported = 801;
constexpr unsigned kNonBlockingStream = 1;
constexpr unsigned kPortableAndMapped = 3;
constexpr unsigned kReplaceDependencies = 1;
constexpr uint64_t kWait64 = 4;
constexpr uint64_t kWrite64 = 5;
// The mode that torch captures in, so whatever breaks an engine's capture breaks ours.
constexpr int kGlobalCapture = 0;

struct BatchNodeParameters {
  Handle context;
  unsigned count;
  void* operations;
  unsigned flags;
};

// Every required call exists from CUDA 11.4 and HIP 6.0 on.
class Api {
 public:
  Api(const std::string& path, Vendor vendor) : library(path, vendor) {}
  Api(const Api&) = delete;
  Api& operator=(const Api&) = delete;
  virtual ~Api() = default;

  // Where the vendors' arguments differ.
  virtual void copy(void* destination, const void* source, size_t bytes, Handle stream) const = 0;
  virtual void wait_value(Handle stream, void* signal, uint64_t least) const = 0;
  virtual Handle current_context() const = 0;
  // Lets a kernel have more shared memory than every GPU gives.
  virtual void allow_shared_memory(const Launch&) const {}
  // Returns false, having launched nothing, when this kernel cannot overlap the one before it.
  virtual bool launch_early(const Launch&, Handle) const { return false; }

  int attribute(int device, int which) const;
  // The name and the PCI address.
  DeviceInfo identify(int device) const;

  VendorLibrary library;
  Call<unsigned> init{library, "cuInit", "hipInit"};
  Call<int*> device_count{library, "cuDeviceGetCount", "hipGetDeviceCount"};
  Call<char*, int, int> device_name{library, "cuDeviceGetName", "hipDeviceGetName"};
  Call<size_t*, int> device_memory{library, "cuDeviceTotalMem_v2", "hipDeviceTotalMem"};
  Call<uint8_t*, int> device_uuid{library, "cuDeviceGetUuid_v2", "hipDeviceGetUuid"};
  Call<char*, int, int> device_pci{library, "cuDeviceGetPCIBusId", "hipDeviceGetPCIBusId"};
  Call<int*, int, int> device_attribute{library, "cuDeviceGetAttribute", "hipDeviceGetAttribute"};
  Call<> device_synchronize{library, "cuCtxSynchronize", "hipDeviceSynchronize"};
  Call<void**, size_t> allocate{library, "cuMemAlloc_v2", "hipMalloc"};
  Call<void*> free{library, "cuMemFree_v2", "hipFree"};
  Call<void**, size_t, unsigned> allocate_pinned{library, "cuMemHostAlloc", "hipHostMalloc"};
  Call<void*> free_pinned{library, "cuMemFreeHost", "hipHostFree"};
  Call<size_t*, size_t*> memory_info{library, "cuMemGetInfo_v2", "hipMemGetInfo"};
  Call<void*, const void*, size_t, Handle> upload{library, "cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync"};
  Call<void*, const void*, size_t, Handle> download{library, "cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"};
  Call<void*, unsigned, size_t, Handle> fill{library, "cuMemsetD32Async", "hipMemsetD32Async"};
  Call<Handle*, unsigned> stream_create{library, "cuStreamCreate", "hipStreamCreateWithFlags"};
  Call<Handle> stream_destroy{library, "cuStreamDestroy_v2", "hipStreamDestroy"};
  Call<Handle> stream_synchronize{library, "cuStreamSynchronize", "hipStreamSynchronize"};
  Call<Handle, int> begin_capture{library, "cuStreamBeginCapture_v2", "hipStreamBeginCapture"};
  Call<Handle, Handle*> end_capture{library, "cuStreamEndCapture", "hipStreamEndCapture"};
  Call<Handle*, Handle, unsigned long long> graph_instantiate{library, "cuGraphInstantiateWithFlags",
                                                              "hipGraphInstantiateWithFlags"};
  Call<Handle, Handle> graph_launch{library, "cuGraphLaunch", "hipGraphLaunch"};
  Call<Handle, Handle*, size_t*> graph_nodes{library, "cuGraphGetNodes", "hipGraphGetNodes"};
  Call<Handle> graph_destroy{library, "cuGraphDestroy", "hipGraphDestroy"};
  Call<Handle> executable_destroy{library, "cuGraphExecDestroy", "hipGraphExecDestroy"};
  Call<Handle*, const void*> module_load{library, "cuModuleLoadData", "hipModuleLoadData"};
  Call<Handle> module_unload{library, "cuModuleUnload", "hipModuleUnload"};
  Call<Handle*, Handle, const char*> module_function{library, "cuModuleGetFunction", "hipModuleGetFunction"};
  Call<void**, size_t*, Handle, const char*> module_global{library, "cuModuleGetGlobal_v2",
                                                           "hipModuleGetGlobal"};
  Call<Kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, const void**,
       void**>
      launch{library, "cuLaunchKernel", "hipModuleLaunchKernel"};
  OptionalCall<Handle, void (*)(void*), void*> call_host{library, "cuLaunchHostFunc", "hipLaunchHostFunc"};
  OptionalCall<int*, int, int> can_access_peer{library, "cuDeviceCanAccessPeer", "hipDeviceCanAccessPeer"};
  // From CUDA 11.7. The older form needs an option of the kernel module.
  OptionalCall<Handle, void*, uint64_t, unsigned> write_value{library, "cuStreamWriteValue64_v2",
                                                              "hipStreamWriteValue64"};
  // From CUDA 11.7 and HIP 6.4.
  OptionalCall<Handle*, Handle, const Handle*, size_t, const BatchNodeParameters*> add_batch_node{
      library, "cuGraphAddBatchMemOpNode", "hipGraphAddBatchMemOpNode"};
  OptionalCall<Handle, int*, uint64_t*, Handle*, const Handle**, size_t*> capture_info{
      library, "cuStreamGetCaptureInfo_v2", "hipStreamGetCaptureInfo_v2"};
  OptionalCall<Handle, Handle*, size_t, unsigned> set_dependencies{
      library, "cuStreamUpdateCaptureDependencies", "hipStreamUpdateCaptureDependencies"};
};

}  // namespace fmoe::gpu
