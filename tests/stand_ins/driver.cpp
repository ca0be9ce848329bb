// Stands in for libcuda and NVML, to test what surrounds the kernels: discovery, busy GPUs, the choice of
// code. It has two devices and host memory, and its launches do nothing. $STAND_IN lists behaviours to turn
// on.

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

bool is_on(std::string_view behaviour) {
  const char* list = std::getenv("STAND_IN");
  return list != nullptr && std::string_view(list).find(behaviour) != std::string_view::npos;
}

template <typename T>
int answer(T* where, T value) {
  *where = value;
  return 0;
}

int copy(void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return 0;
}

int handle_target = 0;
bool writes_to_peer = false;
int large_pinned_buffers = 0;
int copies_made = 0;

}  // namespace

#define SUCCEEDS(name) \
  int name() { return 0; }
#define MAKES_HANDLE(name) \
  int name(void** handle) { return answer<void*>(handle, &handle_target); }

extern "C" {
int cuInit() {
  const char* code = std::getenv("STAND_IN_INIT");
  if (code != nullptr) return static_cast<int>(std::strtol(code, nullptr, 10));
  return is_on("no-device") ? 100 : 0;
}

int cuGetErrorName(int, const char** name) { return answer(name, +"CUDA_ERROR_STAND_IN"); }
int cuGetErrorString(int, const char** text) { return answer(text, +"bad \x1b[31m\xff text"); }
int cuDriverGetVersion(int* version) { return answer(version, is_on("old-driver") ? 11040 : 13000); }
int cuDeviceGetCount(int* count) { return answer(count, 2); }
int cuDeviceGet(int* device, int index) { return answer(device, index); }
int cuDeviceGetName(char* name, int size) { return std::snprintf(name, size, "Stand-in GPU") < 0 ? 1 : 0; }
int cuDeviceTotalMem_v2(size_t* bytes) { return answer(bytes, size_t{80} << 30); }
int cuMemGetInfo_v2(size_t* free, size_t* total) {
  *total = size_t{80} << 30;
  return answer(free, *total);
}
int cuDeviceGetPCIBusId(char* id, int size, int device) {
  return std::snprintf(id, size, "0000:0%d:00.0", device) < 0 ? 1 : 0;
}
int cuDeviceGetAttribute(int* value, int attribute) { return answer(value, attribute == 75 ? 9 : 0); }
int cuDevicePrimaryCtxRetain() { return is_on("no-context") ? 46 : 0; }
int cuMemAlloc_v2(void** memory, size_t bytes) { return answer(memory, std::malloc(bytes)); }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes) { return copy(to, from, bytes); }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes) { return copy(to, from, bytes); }

int cuDeviceCanAccessPeer(int* can) { return answer(can, 1); }
int cuCtxEnablePeerAccess() { return answer(&writes_to_peer, true); }

int cuMemcpyAsync(void* to, const void* from, size_t bytes) {
  if (is_on("copies-fail")) return 719;
  if (writes_to_peer && is_on("peer-writes-hang")) pause();
  const bool is_lost =
      writes_to_peer ? is_on("peer-writes-lost") : is_on("later-copies-lost") && ++copies_made > 1;
  return is_lost ? 0 : copy(to, from, bytes);
}

int cuMemHostAlloc(void** memory, size_t bytes) {
  if (is_on("pin-cap") && bytes >> 20 >= 64 && ++large_pinned_buffers > 1) return 2;
  return cuMemAlloc_v2(memory, bytes);
}

int cuDeviceGetUuid_v2(uint8_t* uuid, int device) {
  std::fill_n(uuid, 16, device);
  return 0;
}

int cuMemFree_v2(void* memory) {
  std::free(memory);
  return 0;
}

int cuMemFreeHost(void* memory) { return cuMemFree_v2(memory); }

int cuMemsetD32Async(uint32_t* to, uint32_t word, size_t words) {
  std::fill_n(to, words, word);
  return 0;
}

MAKES_HANDLE(cuStreamCreate)
MAKES_HANDLE(cuModuleLoadData)
MAKES_HANDLE(cuModuleGetFunction)
MAKES_HANDLE(cuGraphInstantiateWithFlags)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuCtxGetCurrent)
SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamBeginCapture_v2)
SUCCEEDS(cuStreamEndCapture)
SUCCEEDS(cuGraphLaunch)
SUCCEEDS(cuGraphDestroy)
SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuModuleGetGlobal_v2)
SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuLaunchHostFunc)
SUCCEEDS(cuGraphGetNodes)
SUCCEEDS(nvmlInit_v2)

int nvmlDeviceGetHandleByUUID(const char* uuid, void** device) {
  return answer<void*>(device, std::string_view(uuid).ends_with("01") ? &handle_target : nullptr);
}

// $STAND_IN_PID is the process on the second GPU.
int nvmlDeviceGetComputeRunningProcesses_v2(void* device, unsigned* count, unsigned* first_pid) {
  *count = device != nullptr && is_on("second-busy") ? 1 : 0;
  if (*count == 0) return 0;
  const char* pid = std::getenv("STAND_IN_PID");
  return first_pid == nullptr
             ? 7
             : answer<unsigned>(first_pid, pid == nullptr ? 0 : std::strtoul(pid, nullptr, 10));
}

int nvmlDeviceGetMPSComputeRunningProcesses_v2(void*, unsigned* count) {
  *count = is_on("mps-client") ? 1 : 0;
  return *count > 0 ? 7 : 0;
}

// It doubles as an NVRTC that is too new, or that crashes.
int nvrtcVersion(int* major, int* minor) {
  if (is_on("compiler-aborts")) std::abort();
  return answer(major, 14) + answer(minor, 0);
}
}
