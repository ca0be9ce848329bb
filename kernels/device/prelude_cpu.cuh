#ifndef FMOE_PRELUDE_CPU_CUH
#define FMOE_PRELUDE_CPU_CUH

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <thread>
#include <vector>

#include "runtime/cpu/intrinsics.hpp"
#include "runtime/device.hpp"

// Internal linkage, because the two wave sizes meet in one executable.
#define FMOE_DEVICE [[maybe_unused]] static inline
#define FMOE_UNROLL
#define FMOE_KEEP_ROLLED
#define FMOE_HAS_TILES 1
#define FMOE_WIDE_TILES (FMOE_WAVE == 32)
#define FMOE_NARROW_PREFILL 1
#define FMOE_KERNEL(name, most_threads, Arguments, parameter)                                              \
  static void name(const Arguments&);                                                                      \
  static const bool name##_registered = register_kernel(                                                   \
      {#name, [](const void* bytes) { name(*static_cast<const Arguments*>(bytes)); }, sizeof(Arguments)}); \
  static void name(const Arguments&(parameter))

namespace fmoe::device {

constexpr int kWave = FMOE_WAVE;

FMOE_DEVICE std::vector<HostKernel>& registered_kernels() {
  static std::vector<HostKernel> kernels;
  return kernels;
}

FMOE_DEVICE bool register_kernel(HostKernel kernel) {
  registered_kernels().push_back(kernel);
  return true;
}

FMOE_DEVICE bool planted(KernelFault fault) { return cpu::position.planted_fault == static_cast<int>(fault); }

FMOE_DEVICE int rdna_generation() { return cpu::position.rdna_generation; }
FMOE_DEVICE int thread_index() { return cpu::position.thread; }
FMOE_DEVICE int thread_count() { return cpu::position.threads; }
FMOE_DEVICE int block_index() { return cpu::position.block; }
FMOE_DEVICE int block_count() { return cpu::position.blocks; }

template <typename T>
FMOE_DEVICE T* shared_memory() {
  return reinterpret_cast<T*>(cpu::position.shared);
}

// Emulated kernels never overlap.
FMOE_DEVICE void wait_for_previous_kernel() {}
FMOE_DEVICE void let_next_kernel_start() {}

FMOE_DEVICE u64 nanoseconds() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

FMOE_DEVICE u64 load_signal(const u64* signal) {
  // Whoever will write it may need this core.
  std::this_thread::yield();
  return std::atomic_ref(*const_cast<u64*>(signal)).load(std::memory_order_acquire);
}

FMOE_DEVICE void store_signal(u64* signal, u64 value) {
  std::atomic_ref(*signal).store(value, std::memory_order_release);
}

FMOE_DEVICE void sync_block(int line = __builtin_LINE()) { cpu::sync_block(line); }

FMOE_DEVICE void sync_wave(int line = __builtin_LINE()) {
  cpu::wave_collective(
      nullptr, [](void* const*) {}, line);
}

FMOE_DEVICE u32 shuffle(u32 value, int from_lane, int line = __builtin_LINE()) {
  struct Lane {
    u32 value;
    int from;
    u32 result;
  } mine{value, from_lane, 0};
  const auto exchange = [](void* const* lanes) {
    for (int i = 0; i < kWave; ++i) {
      Lane& lane = *static_cast<Lane*>(lanes[i]);
      lane.result = static_cast<Lane*>(lanes[lane.from & (kWave - 1)])->value;
    }
  };
  cpu::wave_collective(&mine, exchange, line);
  return mine.result;
}

FMOE_DEVICE u64 ballot(bool vote, int line = __builtin_LINE()) {
  u64 mine = vote ? 1 : 0;
  const auto gather = [](void* const* lanes) {
    u64 mask = 0;
    for (int i = 0; i < kWave; ++i) mask |= *static_cast<u64*>(lanes[i]) << i;
    for (int i = 0; i < kWave; ++i) *static_cast<u64*>(lanes[i]) = mask;
  };
  cpu::wave_collective(&mine, gather, line);
  return mine;
}

FMOE_DEVICE int shared_fetch_add(int* counter, int amount) { return (*counter += amount) - amount; }
FMOE_DEVICE int count_bits(u64 mask) { return std::popcount(mask); }
FMOE_DEVICE u32 bits_of(float value) { return std::bit_cast<u32>(value); }
FMOE_DEVICE float float_from_bits(u32 bits) { return std::bit_cast<float>(bits); }
FMOE_DEVICE float power_of_two(float x) { return std::exp2(x); }
FMOE_DEVICE float square_root(float x) { return std::sqrt(x); }
FMOE_DEVICE Pack load_streaming(const void* source) { return *reinterpret_cast<const Pack*>(source); }
FMOE_DEVICE u32 load_streaming_word(const void* source) { return *reinterpret_cast<const u32*>(source); }
FMOE_DEVICE u64 load_streaming_words(const u8* first, u32 line, u32 pitch) {
  return *reinterpret_cast<const u64*>(first + u64{line} * pitch);
}
FMOE_DEVICE float reciprocal(float x) { return 1.0F / x; }

FMOE_DEVICE void copy_async(Pack* destination, const bf16* source, bool present) {
  cpu::copy_async(destination, source, 16, present ? 16 : 0);
}

FMOE_DEVICE void commit_copies() { cpu::commit_copies(); }

template <int GroupsLeftPending>
FMOE_DEVICE void wait_for_copies() {
  cpu::wait_for_copies(GroupsLeftPending);
}

}  // namespace fmoe::device

#include "matrix_units_cpu.cuh"
#include "pairs_in_fp32.cuh"

#endif
