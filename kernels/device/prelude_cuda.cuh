#ifndef FMOE_PRELUDE_CUDA_CUH
#define FMOE_PRELUDE_CUDA_CUH

// Inline PTX throughout, so that NVRTC and a clang with no CUDA headers compile the same text.

#ifdef __CUDACC_RTC__
#define FMOE_SPECIAL_REGISTER(builtin, ptx) static_cast<int>(builtin.x)
#else
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define FMOE_SPECIAL_REGISTER(builtin, ptx) __nvvm_read_ptx_sreg_##ptx##_x()
#endif

#define FMOE_DEVICE static __device__ __forceinline__
#define FMOE_UNROLL _Pragma("unroll")
#define FMOE_KEEP_ROLLED _Pragma("unroll 1")
#define FMOE_HAS_TILES (__CUDA_ARCH__ >= 800)
#define FMOE_KERNEL(name, most_threads, Arguments, parameter) \
  extern "C" __global__ void __launch_bounds__(most_threads) name(const Arguments parameter)

#if FMOE_PLANTABLE
extern "C" {
__device__ int fmoe_planted_fault;
}
#endif

// Programmatic dependent launch needs Hopper, and a newer PTX than the embedded code has.
#if defined(__CUDACC_RTC__) && __CUDA_ARCH__ >= 900
#define FMOE_GRID_CONTROL(action) asm volatile("griddepcontrol." #action ";" ::: "memory")
extern "C" {
__device__ int fmoe_waits_for_previous_kernel;
}
#else
#define FMOE_GRID_CONTROL(action)
#endif

// Only Hopper has the matrix instructions of the wide kernels, and it needs no other prefill.
#if defined(__CUDACC_RTC__) && defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define FMOE_WIDE_TILES 1
#define FMOE_NARROW_PREFILL 0
extern "C" {
__device__ int fmoe_has_wide_tiles;
}
#else
#define FMOE_WIDE_TILES 0
#define FMOE_NARROW_PREFILL 1
#endif

// The swizzle of shared_tiles.cuh repeats every 1024 bytes.
extern __shared__ __attribute__((aligned(1024))) fmoe::device::Pack fmoe_shared_memory[];

namespace fmoe::device {

constexpr int kWave = 32;

FMOE_DEVICE int rdna_generation() { return 0; }

FMOE_DEVICE bool planted([[maybe_unused]] KernelFault fault) {
#if FMOE_PLANTABLE
  return fmoe_planted_fault == static_cast<int>(fault);
#else
  return false;
#endif
}

FMOE_DEVICE int thread_index() { return FMOE_SPECIAL_REGISTER(threadIdx, tid); }
FMOE_DEVICE int thread_count() { return FMOE_SPECIAL_REGISTER(blockDim, ntid); }
FMOE_DEVICE int block_index() { return FMOE_SPECIAL_REGISTER(blockIdx, ctaid); }
FMOE_DEVICE int block_count() { return FMOE_SPECIAL_REGISTER(gridDim, nctaid); }

template <typename T>
FMOE_DEVICE T* shared_memory() {
  return reinterpret_cast<T*>(fmoe_shared_memory);
}

FMOE_DEVICE u32 shared_address(const void* pointer) {
  u32 address;
  asm("{ .reg .u64 t; cvta.to.shared.u64 t, %1; cvt.u32.u64 %0, t; }" : "=r"(address) : "l"(pointer));
  return address;
}

FMOE_DEVICE void wait_for_previous_kernel() { FMOE_GRID_CONTROL(wait); }
FMOE_DEVICE void let_next_kernel_start() { FMOE_GRID_CONTROL(launch_dependents); }

FMOE_DEVICE u64 nanoseconds() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
  return time;
}

// For memory that the host reads and writes while the kernel runs.
FMOE_DEVICE u64 load_signal(const u64* signal) {
  u64 value;
  asm volatile("ld.volatile.u64 %0, [%1]; membar.sys;" : "=l"(value) : "l"(signal) : "memory");
  return value;
}

FMOE_DEVICE void store_signal(u64* signal, u64 value) {
  asm volatile("membar.sys; st.volatile.u64 [%0], %1;" ::"l"(signal), "l"(value) : "memory");
}

FMOE_DEVICE void sync_block() { __syncthreads(); }
FMOE_DEVICE void sync_wave() { asm volatile("bar.warp.sync -1;" ::: "memory"); }

FMOE_DEVICE u32 shuffle(u32 value, int from_lane) {
  u32 result;
  asm volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=r"(result) : "r"(value), "r"(from_lane));
  return result;
}

FMOE_DEVICE u64 ballot(bool vote) {
  u32 mask;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; }"
               : "=r"(mask)
               : "r"(static_cast<u32>(vote)));
  return mask;
}

FMOE_DEVICE int shared_fetch_add(int* counter, int amount) {
  int before;
  asm volatile("atom.shared.add.s32 %0, [%1], %2;"
               : "=r"(before)
               : "r"(shared_address(counter)), "r"(amount)
               : "memory");
  return before;
}

FMOE_DEVICE int count_bits(u64 mask) {
  int count;
  asm("popc.b64 %0, %1;" : "=r"(count) : "l"(mask));
  return count;
}

FMOE_DEVICE u32 bits_of(float value) {
  u32 bits;
  asm("mov.b32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

FMOE_DEVICE float float_from_bits(u32 bits) {
  float value;
  asm("mov.b32 %0, %1;" : "=f"(value) : "r"(bits));
  return value;
}

FMOE_DEVICE float power_of_two(float x) {
  float result;
  asm("ex2.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

FMOE_DEVICE float reciprocal(float x) {
  float result;
  asm("rcp.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

FMOE_DEVICE float square_root(float x) {
  float result;
  asm("sqrt.rn.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// For weights, which are read once and should not push activations out of L1.
FMOE_DEVICE Pack load_streaming(const void* source) {
#if FMOE_HAS_TILES && defined(__CUDACC_RTC__)
  Pack pack;
  asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(pack.words[0]), "=r"(pack.words[1]), "=r"(pack.words[2]), "=r"(pack.words[3])
               : "l"(source));
  return pack;
#else
  // The embedded PTX is version 7.0, which has no cache hints.
  return *reinterpret_cast<const Pack*>(source);
#endif
}

// For a word whose neighbours other blocks are about to read.
FMOE_DEVICE u32 load_streaming_word(const void* source) {
#if FMOE_HAS_TILES && defined(__CUDACC_RTC__)
  u32 word;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.u32 %0, [%1];" : "=r"(word) : "l"(source));
  return word;
#else
  return *reinterpret_cast<const u32*>(source);
#endif
}

// Likewise, from line `line` of `pitch` bytes. One multiplication spares the busier integer units two
// additions.
FMOE_DEVICE u64 load_streaming_words(const u8* first, u32 line, u32 pitch) {
#if FMOE_HAS_TILES && defined(__CUDACC_RTC__)
  u64 words;
  asm volatile(
      "{.reg .u64 at; mad.wide.u32 at, %2, %3, %1; ld.global.nc.L1::no_allocate.L2::128B.u64 %0, [at];}"
      : "=l"(words)
      : "l"(first), "r"(line), "r"(pitch));
  return words;
#else
  return *reinterpret_cast<const u64*>(first + u64{line} * pitch);
#endif
}

}  // namespace fmoe::device

#if FMOE_HAS_TILES
#include "tile_layout.cuh"

namespace fmoe::device {

FMOE_DEVICE void copy_async(Pack* destination, const bf16* source, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(destination)),
               "l"(source), "r"(present ? 16 : 0)
               : "memory");
}

// a * b + c on two bf16 values at once, subnormals included.
FMOE_DEVICE u32 fma_pairs(u32 a, u32 b, u32 c) {
  u32 result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

FMOE_DEVICE u32 pick_bytes(u32 first, u32 second, u32 selector) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(first), "r"(second), "r"(selector));
  return result;
}

FMOE_DEVICE u32 low_halves(u32 first, u32 second) { return pick_bytes(first, second, 0x5410); }
FMOE_DEVICE u32 high_halves(u32 first, u32 second) { return pick_bytes(first, second, 0x7632); }

// The compiler would merge the mask with later ones, and so lose what their results share.
FMOE_DEVICE u32 select_bits(u32 mask, u32 where_set, u32 where_clear) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xE4;" : "=r"(result) : "r"(where_set), "r"(where_clear), "r"(mask));
  return result;
}

FMOE_DEVICE u32 narrow_pair(float low, float high) {
  u32 result;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}

FMOE_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int GroupsLeftPending>
FMOE_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(GroupsLeftPending) : "memory");
}

// Only the result's first columns need be right.
template <int Columns>
FMOE_DEVICE void multiply_columns(Result& result, const Operand& a, const Operand& b) {
  FMOE_UNROLL
  for (int word = 0; word < 4; word += 2) {
    FMOE_UNROLL
    for (int half = 0; half < Columns / 8; ++half) {
      float* c = result.values + 4 * half;
      asm volatile(
          "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(a.packs[0].words[word]), "r"(a.packs[1].words[word]), "r"(a.packs[0].words[word + 1]),
            "r"(a.packs[1].words[word + 1]), "r"(b.packs[half].words[word]),
            "r"(b.packs[half].words[word + 1]));
    }
  }
}

FMOE_DEVICE void multiply_tiles(Result& result, const Operand& a, const Operand& b) {
  multiply_columns<kTile>(result, a, b);
}

}  // namespace fmoe::device
#endif

#endif
