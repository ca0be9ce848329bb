#include <map>
#include <mutex>

#include "simulator.hpp"

namespace simulated {
namespace {

constexpr size_t kMemoryBytes = size_t{16} << 30;

struct Allocation {
  Memory kind;
  size_t bytes;
  std::shared_ptr<std::byte> memory;
};

std::mutex mutex;
// Never destroyed, since the devices that own the memory may go first.
auto& allocations = *new std::map<const std::byte*, Allocation>;

void* allocate(Memory kind, size_t bytes) {
  forbid_during_capture();
  const std::shared_ptr<std::byte> memory =
      kind == Memory::device ? device().allocate(bytes) : device().allocate_pinned(bytes);
  const std::lock_guard lock(mutex);
  allocations[memory.get()] = {kind, bytes, memory};
  return memory.get();
}

void release(void* address, bool pinned) {
  forbid_during_capture();
  synchronize_all();
  const std::lock_guard lock(mutex);
  const auto found = allocations.find(static_cast<std::byte*>(address));
  // Callers ignore what freeing returns, so a mistake must be loud.
  if (found == allocations.end() || (found->second.kind == Memory::pinned) != pinned) std::abort();
  allocations.erase(found);
}

void copy(void* destination, const void* source, size_t bytes, hipStream_t stream) {
  submit(
      stream, [=](fmoe::Stream& queue) { queue.copy(destination, source, bytes); }, hipGraphNodeTypeMemcpy);
}

}  // namespace

std::optional<Memory> memory_at(const void* address, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  const std::lock_guard lock(mutex);
  auto found = allocations.upper_bound(first);
  if (found == allocations.begin()) return std::nullopt;
  --found;
  return first + bytes <= found->first + found->second.bytes ? std::optional(found->second.kind)
                                                             : std::nullopt;
}

}  // namespace simulated

using namespace simulated;

hipError_t hipMalloc(void** address, size_t bytes) {
  return call([&] { *address = allocate(Memory::device, bytes); });
}
hipError_t hipFree(void* address) {
  return call([&] { release(address, false); });
}
hipError_t hipHostFree(void* address) {
  return call([&] { release(address, true); });
}

hipError_t hipHostMalloc(void** address, size_t bytes, unsigned flags) {
  return call([&] {
    // Otherwise a running kernel may never see what the host writes.
    require((flags & hipHostMallocCoherent) != 0 && (flags & hipHostMallocMapped) != 0);
    *address = allocate(Memory::pinned, bytes);
  });
}

hipError_t hipExtMallocWithFlags(void** address, size_t bytes, unsigned flags) {
  return call([&] {
    require(flags == hipMallocSignalMemory && bytes == 8 && !does("no-wait-values"));
    *address = allocate(Memory::signal, bytes);
  });
}

hipError_t hipDeviceTotalMem(size_t* bytes, hipDevice_t /*device*/) {
  return call([&] { *bytes = kMemoryBytes; });
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
  return call([&] {
    *total = kMemoryBytes;
    *free = *total - device().used_memory();
  });
}

hipError_t hipMemcpyAsync(void* destination, const void* source, size_t bytes, hipMemcpyKind kind,
                          hipStream_t stream) {
  return call([&] {
    require(kind == hipMemcpyDefault && memory_at(destination, bytes) && memory_at(source, bytes));
    copy(destination, source, bytes, stream);
  });
}

// The source is read as late as may be, which shows a caller that lets it go early.
hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t destination, const void* source, size_t bytes,
                              hipStream_t stream) {
  return call([&] {
    require(memory_at(destination, bytes) == Memory::device);
    copy(destination, source, bytes, stream);
  });
}

hipError_t hipMemcpyDtoHAsync(void* destination, hipDeviceptr_t source, size_t bytes, hipStream_t stream) {
  return call([&] {
    require(memory_at(source, bytes) == Memory::device);
    copy(destination, source, bytes, stream);
  });
}

hipError_t hipMemsetD32Async(hipDeviceptr_t destination, int value, size_t count, hipStream_t stream) {
  return call([&] {
    if (stream == nullptr) return void(std::fill_n(static_cast<int*>(destination), count, value));
    require(memory_at(destination, 4 * count) == Memory::device);
    submit(
        stream, [=](fmoe::Stream& queue) { queue.fill(destination, value, count); }, hipGraphNodeTypeMemset);
  });
}
