#ifndef FMOE_PRELUDE_CUH
#define FMOE_PRELUDE_CUH

// The portability layer. A back end's prelude defines the macros, kWave, the indices, barriers, shuffles,
// loads and multiply_tiles; everything here is built on those. docs/architecture.md lists the contract.

#include "arguments.cuh"
#include "faults.cuh"

namespace fmoe::device {

// Eight bf16 values: the unit of every fast load.
struct alignas(16) Pack {
  u32 words[4];
};

}  // namespace fmoe::device

#ifdef FMOE_EMULATED
#include "prelude_cpu.cuh"
#elif defined(FMOE_AMD)
#include "prelude_hip.cuh"
#else
#include "prelude_cuda.cuh"
#endif

namespace fmoe::device {

FMOE_DEVICE int lane_index() { return thread_index() & (kWave - 1); }
FMOE_DEVICE int wave_index() { return thread_index() / kWave; }
FMOE_DEVICE int wave_count() { return thread_count() / kWave; }
FMOE_DEVICE i64 global_index() { return i64{block_index()} * thread_count() + thread_index(); }

// The first call of a kernel that may start early. Waiting first means that when the next kernel starts,
// everything before this one is complete.
FMOE_DEVICE void take_turn() {
  wait_for_previous_kernel();
  let_next_kernel_start();
}

// Makes RDNA's compiler work out what follows from `value` here, and not before the loop, where the results
// would need more registers than there are.
FMOE_DEVICE int not_hoisted(int value) {
#if defined(__GFX11__) || defined(__GFX12__)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

FMOE_DEVICE void pause(u64 duration_ns) {
  const u64 start = nanoseconds();
  while (nanoseconds() - start < duration_ns) {
  }
}

template <typename T>
FMOE_DEVICE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
FMOE_DEVICE T larger(T a, T b) {
  return a < b ? b : a;
}

FMOE_DEVICE int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }
FMOE_DEVICE int round_up(int value, int multiple) { return divide_up(value, multiple) * multiple; }

FMOE_DEVICE float widen(bf16 value) { return float_from_bits(u32{value} << 16); }

FMOE_DEVICE bf16 narrow(float value) {
  const u32 bits = bits_of(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return 0x7FFF;
  return static_cast<bf16>((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

FMOE_DEVICE float element(const Pack& pack, int index) {
  return widen(static_cast<bf16>(pack.words[index / 2] >> (index % 2 * 16)));
}

FMOE_DEVICE float exponential(float x) { return power_of_two(x * 1.4426950408889634F); }
FMOE_DEVICE float sigmoid(float x) { return 1.0F / (1.0F + exponential(-x)); }

FMOE_DEVICE float wave_sum(float value) {
  FMOE_UNROLL
  for (int step = kWave / 2; step > 0; step /= 2) {
    value += float_from_bits(shuffle(bits_of(value), lane_index() ^ step));
  }
  return value;
}

FMOE_DEVICE u32 wave_max(u32 value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("redux.sync.max.u32 %0, %0, -1;" : "+r"(value));
#else
  FMOE_UNROLL
  for (int step = kWave / 2; step > 0; step /= 2) value = larger(value, shuffle(value, lane_index() ^ step));
#endif
  return value;
}

FMOE_DEVICE int wave_inclusive_scan(int value) {
  FMOE_UNROLL
  for (int step = 1; step < kWave; step *= 2) {
    const int below = static_cast<int>(shuffle(value, (lane_index() - step) & (kWave - 1)));
    if (lane_index() >= step) value += below;
  }
  return value;
}

}  // namespace fmoe::device

#endif
