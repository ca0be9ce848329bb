// Our declarations of HIP against its real headers. Compiling is the test.

#include <hip/hip_runtime_api.h>

#include "runtime/hip/hip_api.hpp"

namespace fmoe::hip {
namespace {

using namespace gpu;

// Pointers must also agree on the size of what they point to, unless ours is opaque or a run of bytes.
template <typename Ours, typename Theirs>
constexpr bool passes_alike() {
  using Target = std::remove_cv_t<std::remove_pointer_t<Ours>>;
  if constexpr (!std::is_pointer_v<Ours>) {
    return (std::is_integral_v<Theirs> || std::is_enum_v<Theirs>)&&sizeof(Ours) == sizeof(Theirs);
  } else if constexpr (std::is_void_v<Target> || std::is_function_v<Target> ||
                       std::is_same_v<Target, uint8_t>) {
    return std::is_pointer_v<Theirs>;
  } else {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): handles are pointers.
    return std::is_pointer_v<Theirs> && sizeof(Target) == sizeof(std::remove_pointer_t<Theirs>);
  }
}

template <typename Ours, typename Theirs>
constexpr bool kAgree = false;
template <typename... Ours, typename... Theirs>
constexpr bool kAgree<int(Ours...), hipError_t(Theirs...)> = (passes_alike<Ours, Theirs>() && ...);

#define AGREES(member, function) \
  static_assert(kAgree<decltype(HipApi::member)::Signature, decltype(function)>)

AGREES(init, hipInit);
AGREES(device_count, hipGetDeviceCount);
AGREES(device_name, hipDeviceGetName);
AGREES(device_memory, hipDeviceTotalMem);
AGREES(device_uuid, hipDeviceGetUuid);
AGREES(device_pci, hipDeviceGetPCIBusId);
AGREES(device_attribute, hipDeviceGetAttribute);
AGREES(device_synchronize, hipDeviceSynchronize);
AGREES(allocate, hipMalloc);
AGREES(free, hipFree);
AGREES(allocate_pinned, hipHostMalloc);
AGREES(free_pinned, hipHostFree);
AGREES(memory_info, hipMemGetInfo);
AGREES(upload, hipMemcpyHtoDAsync);
AGREES(download, hipMemcpyDtoHAsync);
AGREES(fill, hipMemsetD32Async);
AGREES(stream_create, hipStreamCreateWithFlags);
AGREES(stream_destroy, hipStreamDestroy);
AGREES(stream_synchronize, hipStreamSynchronize);
AGREES(begin_capture, hipStreamBeginCapture);
AGREES(end_capture, hipStreamEndCapture);
AGREES(graph_instantiate, hipGraphInstantiateWithFlags);
AGREES(graph_launch, hipGraphLaunch);
AGREES(graph_nodes, hipGraphGetNodes);
AGREES(graph_destroy, hipGraphDestroy);
AGREES(executable_destroy, hipGraphExecDestroy);
AGREES(module_load, hipModuleLoadData);
AGREES(module_unload, hipModuleUnload);
AGREES(module_function, hipModuleGetFunction);
AGREES(module_global, hipModuleGetGlobal);
AGREES(launch, hipModuleLaunchKernel);
AGREES(call_host, hipLaunchHostFunc);
AGREES(write_value, hipStreamWriteValue64);
AGREES(add_batch_node, hipGraphAddBatchMemOpNode);
AGREES(capture_info, hipStreamGetCaptureInfo_v2);
AGREES(set_dependencies, hipStreamUpdateCaptureDependencies);
AGREES(set_device, hipSetDevice);
AGREES(properties, hipGetDevicePropertiesR0600);
AGREES(copy_any, hipMemcpyAsync);
AGREES(context_get_current, hipCtxGetCurrent);
AGREES(allocate_with_flags, hipExtMallocWithFlags);
AGREES(can_access_peer, hipDeviceCanAccessPeer);
AGREES(enable_peer, hipDeviceEnablePeerAccess);
AGREES(wait, hipStreamWaitValue64);
static_assert(!kAgree<int(void**, int), decltype(hipMalloc)> &&
              !kAgree<int(int*, int*), decltype(hipMemGetInfo)>);

static_assert(HIP_VERSION_MAJOR >= 7 && sizeof(hipError_t) == sizeof(int) && sizeof(hipUUID) == 16);
static_assert(kErrorOutOfMemory == hipErrorOutOfMemory && kErrorNotSupported == hipErrorNotSupported);
static_assert(int{kWarpSize} == hipDeviceAttributeWarpSize &&
              int{kCanUseStreamWaitValue} == hipDeviceAttributeCanUseStreamWaitValue);
static_assert(kArchNameOffset == offsetof(hipDeviceProp_t, gcnArchName) &&
              kPropertiesBytes >= sizeof(hipDeviceProp_t));
static_assert(kCopyByAddress == hipMemcpyDefault && kSignalMemory == hipMallocSignalMemory &&
              kWaitAtLeast == hipStreamWaitValueGte);
static_assert(kPortableAndMapped == (hipHostMallocPortable | hipHostMallocMapped) &&
              kCoherentHostMemory == hipHostMallocCoherent);
static_assert(kNonBlockingStream == hipStreamNonBlocking && kGlobalCapture == hipStreamCaptureModeGlobal);
static_assert(kReplaceDependencies == hipStreamSetCaptureDependencies);
static_assert(kWait64 == hipStreamMemOpWaitValue64 && kWrite64 == hipStreamMemOpWriteValue64);

static_assert(sizeof(SignalNode::native) == sizeof(hipStreamBatchMemOpParams));
static_assert(offsetof(hipStreamBatchMemOpParams, waitValue.address) == 8 &&
              offsetof(hipStreamBatchMemOpParams, waitValue.value64) == 16);
static_assert(offsetof(hipStreamBatchMemOpParams, writeValue.address) == 8 &&
              offsetof(hipStreamBatchMemOpParams, writeValue.value64) == 16);
static_assert(offsetof(BatchNodeParameters, count) == offsetof(hipBatchMemOpNodeParams, count) &&
              offsetof(BatchNodeParameters, operations) == offsetof(hipBatchMemOpNodeParams, paramArray) &&
              offsetof(BatchNodeParameters, flags) == offsetof(hipBatchMemOpNodeParams, flags));

}  // namespace
}  // namespace fmoe::hip
