#ifndef FMOE_PRELUDE_HIP_CUH
#define FMOE_PRELUDE_HIP_CUH

// Compiler builtins throughout, so that hipRTC and a clang with no ROCm headers or libraries compile the same
// text. FMOE_WAVE and FMOE_HAS_TILES come from the command line.

#define FMOE_DEVICE static __attribute__((device, always_inline)) inline
#define FMOE_UNROLL _Pragma("unroll")
#define FMOE_KEEP_ROLLED _Pragma("unroll 1")
#define FMOE_WIDE_TILES 0
#define FMOE_NARROW_PREFILL 1
#define FMOE_KERNEL(name, most_threads, Arguments, parameter)                                 \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, most_threads))) void name( \
      const Arguments parameter)

#if FMOE_PLANTABLE
extern "C" {
__attribute__((device, used)) int fmoe_planted_fault;
}
#endif

extern __attribute__((shared)) fmoe::device::Pack fmoe_shared_memory[];

namespace fmoe::device {

constexpr int kWave = FMOE_WAVE;

FMOE_DEVICE int rdna_generation() {
#ifdef __GFX12__
  return 12;
#elif defined(__GFX11__)
  return 11;
#else
  return 0;
#endif
}

FMOE_DEVICE bool planted([[maybe_unused]] KernelFault fault) {
#if FMOE_PLANTABLE
  return fmoe_planted_fault == static_cast<int>(fault);
#else
  return false;
#endif
}

FMOE_DEVICE int thread_index() { return static_cast<int>(__builtin_amdgcn_workitem_id_x()); }
FMOE_DEVICE int thread_count() { return __builtin_amdgcn_workgroup_size_x(); }
FMOE_DEVICE int block_index() { return static_cast<int>(__builtin_amdgcn_workgroup_id_x()); }
FMOE_DEVICE int block_count() {
  return static_cast<int>(__builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x());
}

template <typename T>
FMOE_DEVICE T* shared_memory() {
  return reinterpret_cast<T*>(fmoe_shared_memory);
}

// Kernels of one stream never overlap.
FMOE_DEVICE void wait_for_previous_kernel() {}
FMOE_DEVICE void let_next_kernel_start() {}

// The steady counter runs at 100 MHz, and at 25 MHz on gfx90a.
FMOE_DEVICE u64 nanoseconds() {
#if defined(__GFX11__) || defined(__GFX12__)
  constexpr int kGetRealTime = 0x83;
  return 10 * __builtin_amdgcn_s_sendmsg_rtnl(kGetRealTime);
#elif defined(__gfx90a__)
  return 40 * __builtin_amdgcn_s_memrealtime();
#else
  return 10 * __builtin_amdgcn_s_memrealtime();
#endif
}

// For memory that the host reads and writes while the kernel runs. These have system scope.
FMOE_DEVICE u64 load_signal(const u64* signal) { return __atomic_load_n(signal, __ATOMIC_ACQUIRE); }
FMOE_DEVICE void store_signal(u64* signal, u64 value) { __atomic_store_n(signal, value, __ATOMIC_RELEASE); }

FMOE_DEVICE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

FMOE_DEVICE void sync_wave() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

FMOE_DEVICE u32 shuffle(u32 value, int from_lane) {
  return __builtin_amdgcn_ds_bpermute((from_lane & (kWave - 1)) * 4, static_cast<int>(value));
}

FMOE_DEVICE u64 ballot(bool vote) {
#if FMOE_WAVE == 64
  return __builtin_amdgcn_ballot_w64(vote);
#else
  return __builtin_amdgcn_ballot_w32(vote);
#endif
}

FMOE_DEVICE int shared_fetch_add(int* counter, int amount) {
  return __hip_atomic_fetch_add(counter, amount, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}

FMOE_DEVICE int count_bits(u64 mask) { return __builtin_popcountll(mask); }
FMOE_DEVICE u32 bits_of(float value) { return __builtin_bit_cast(u32, value); }
FMOE_DEVICE float float_from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }
FMOE_DEVICE float power_of_two(float x) { return __builtin_exp2f(x); }
FMOE_DEVICE float square_root(float x) { return __builtin_sqrtf(x); }
FMOE_DEVICE Pack load_streaming(const void* source) { return *reinterpret_cast<const Pack*>(source); }
FMOE_DEVICE u32 load_streaming_word(const void* source) { return *reinterpret_cast<const u32*>(source); }
FMOE_DEVICE u64 load_streaming_words(const u8* first, u32 line, u32 pitch) {
  return *reinterpret_cast<const u64*>(first + u64{line} * pitch);
}
FMOE_DEVICE float reciprocal(float x) { return 1.0F / x; }

}  // namespace fmoe::device

#if FMOE_HAS_TILES
#include "tile_layout.cuh"

namespace fmoe::device {

// The copy is done on return, so there is nothing to commit or wait for.
FMOE_DEVICE void copy_async(Pack* destination, const bf16* source, bool present) {
  Pack values = {};
  if (present) values = load_streaming(source);
  *destination = values;
}

FMOE_DEVICE void commit_copies() {}

template <int GroupsLeftPending>
FMOE_DEVICE void wait_for_copies() {}

template <int Count>
using Halves = short __attribute__((ext_vector_type(Count)));
using Sums = float __attribute__((ext_vector_type(kResultValues)));

#if FMOE_WAVE == 64

FMOE_DEVICE void mfma(Result& result, const u32* a, const u32* b) {
  const auto halves = [](const u32* words) {
    return __builtin_bit_cast(Halves<4>, words[0] | u64{words[1]} << 32);
  };
  result = __builtin_bit_cast(Result, __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(
                                          halves(a), halves(b), __builtin_bit_cast(Sums, result), 0, 0, 0));
}

#else

template <int Mask>
FMOE_DEVICE Pack from_lane_xor(const Pack& mine) {
  constexpr int kRowXorMask = 0x160;
  Pack theirs;
  FMOE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const u32 word = mine.words[i];
    theirs.words[i] =
        Mask == 16
            ? __builtin_amdgcn_permlanex16(word, word, 0x76543210, 0xFEDCBA98, false, false)
            : __builtin_amdgcn_mov_dpp(static_cast<int>(word), kRowXorMask | Mask % 16, 0xF, 0xF, true);
  }
  return theirs;
}

// Only the target's own is ever called.
FMOE_DEVICE void wmma_gfx11([[maybe_unused]] Result& result, [[maybe_unused]] const Operand& a,
                            [[maybe_unused]] const Operand& b) {
#ifdef __GFX11__
  result =
      __builtin_bit_cast(Result, __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(
                                     __builtin_bit_cast(Halves<16>, a), __builtin_bit_cast(Halves<16>, b),
                                     __builtin_bit_cast(Sums, result)));
#endif
}

FMOE_DEVICE void wmma_gfx12([[maybe_unused]] Result& result, [[maybe_unused]] const Pack& a,
                            [[maybe_unused]] const Pack& b) {
#ifdef __GFX12__
  result = __builtin_bit_cast(Result, __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(
                                          __builtin_bit_cast(Halves<8>, a), __builtin_bit_cast(Halves<8>, b),
                                          __builtin_bit_cast(Sums, result)));
#endif
}

#endif

}  // namespace fmoe::device

#include "amd_tiles.cuh"
#include "pairs_in_fp32.cuh"

namespace fmoe::device {

FMOE_DEVICE void multiply_tiles(Result& result, const Operand& a, const Operand& b) {
  multiply_amd_tiles(result, a, b);
#if FMOE_WAVE == 32
  // Pins the product here. Left free, the compiler moves it down to where its result is first read, and holds
  // the operands of every product until then, which is more than the registers take.
  auto sums = __builtin_bit_cast(Sums, result);
  asm volatile("" : "+v"(sums));
  result = __builtin_bit_cast(Result, sums);
#endif
}

template <int Columns>
FMOE_DEVICE void multiply_columns(Result& result, const Operand& a, const Operand& b) {
  multiply_tiles(result, a, b);
}

}  // namespace fmoe::device
#endif

#endif
