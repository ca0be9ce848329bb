#ifndef FMOE_PIPELINE_HOPPER_CUH
#define FMOE_PIPELINE_HOPPER_CUH

// Hopper's means for some waves of a block to fetch while the others multiply: barriers in shared memory,
// copies that arrive at them, and wgmma for any number of routes. pipeline_cpu.cuh models each.

#include "shared_tiles.cuh"

// Trading registers needs a launch bound that also says how many blocks share a multiprocessor.
#define FMOE_RESIDENT(threads, blocks) threads, blocks

namespace fmoe::device {
namespace {

// Four waves trade registers together. What some give up, others of their block may take.
template <int Left>
FMOE_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Left));
}
template <int Total>
FMOE_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Total));
}

FMOE_DEVICE int global_fetch_add(int* counter, int amount) { return atomicAdd(counter, amount); }

// Whoever sees the new count with acquired() also sees every store that this thread has seen.
FMOE_DEVICE void count_and_release(int* counter) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counter) : "memory");
}

FMOE_DEVICE int acquired(const int* counter) {
  int count;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}

// Unlike shared_address(), this lets the compiler fold offsets into the instruction.
FMOE_DEVICE u32 shared_offset(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

// thread_index(), read anew. What follows from it then stays inside a loop, and takes no registers across it.
FMOE_DEVICE u32 fresh_thread_index() {
  u32 index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

// One instruction, where the compiler would take three.
FMOE_DEVICE const u8* row_of(const void* first, u32 row, u32 pitch) {
  const u8* address;
  asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(row), "r"(pitch), "l"(first));
  return address;
}

// One byte of each word, each extended with its sign to a half.
FMOE_DEVICE u32 extend_bytes(u32 low, u32 high, int byte) {
  return pick_bytes(low, high, 0xC480 + 0x1111 * byte);
}

// tiny_fp8_pair() in fewer instructions. The decode kernels run slower with it.
FMOE_DEVICE u32 extended_fp8_pair(u32 word, int i) {
  return pick_bytes(word, 0, 0xA280 + 0x1111 * i) << 4 & 0x87F087F0;
}

// One byte of each of a pack's words.
FMOE_DEVICE u32 column_of(const Pack& pack, u32 byte) {
  const u32 selector = 0x40 + 0x11 * byte;
  return low_halves(pick_bytes(pack.words[0], pack.words[1], selector),
                    pick_bytes(pack.words[2], pack.words[3], selector));
}

// The first byte of each word, and then the second of each.
FMOE_DEVICE u32 alternate_bytes(u32 first, u32 second) { return pick_bytes(first, second, 0x5140); }

// The compiler would take two instructions, where both of the last are constants.
FMOE_DEVICE u32 masked_into(u32 word, u32 mask, u32 others) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(word), "r"(mask), "r"(others));
  return result;
}

// byte_of() in one instruction, where the index is no constant.
FMOE_DEVICE u32 chosen_byte(u32 word, u32 index) { return pick_bytes(word, 0, 0x4440 + index); }

// Adds the four products of an unsigned byte and a signed one.
FMOE_DEVICE int dot_bytes(u32 unsigned_bytes, u32 signed_bytes, int sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(unsigned_bytes), "r"(signed_bytes));
  return sum;
}

// Each to the nearest value of E4M3, or to the largest. A NaN stays one.
FMOE_DEVICE void round_to_fp8(float& low, float& high) {
  asm("{ .reg .b16 codes, l, h; .reg .b32 halves; cvt.rn.satfinite.e4m3x2.f32 codes, %1, %0; "
      "cvt.rn.f16x2.e4m3x2 halves, codes; mov.b32 {l, h}, halves; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
      : "+f"(low), "+f"(high));
}

// load_streaming() fetches further ahead. If the rest is not wanted at once, L2 drops it unread.
FMOE_DEVICE Pack load_once(const void* source) {
  Pack pack;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(pack.words[0]), "=r"(pack.words[1]), "=r"(pack.words[2]), "=r"(pack.words[3])
               : "l"(source));
  return pack;
}

// For a byte whose whole cache line will be wanted.
FMOE_DEVICE u32 load_byte_of_line(const u8* source) {
  u32 byte;
  asm volatile("ld.global.nc.L2::128B.u8 %0, [%1];" : "=r"(byte) : "l"(source));
  return byte;
}

struct Barrier {
  u64 state;
};

FMOE_DEVICE void set_up(Barrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_offset(&barrier)), "r"(arrivals) : "memory");
}

FMOE_DEVICE void arrive(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_offset(&barrier)) : "memory");
}

// The phase then also lasts until this thread's copies have landed.
FMOE_DEVICE void arrive_with_copies(Barrier& barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_offset(&barrier)) : "memory");
  arrive(barrier);
}

// Until the latest phase of that parity is over. A new barrier is in phase 0, so a wait for 1 returns at
// once.
FMOE_DEVICE void wait_for_phase(Barrier& barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred over; again: mbarrier.try_wait.parity.shared.b64 over, [%0], %1; @!over bra again; }" ::
          "r"(shared_offset(&barrier)),
      "r"(parity)
      : "memory");
}

// Copies the first `present` of 4 or 16 bytes, and makes the rest zero.
template <int Bytes>
FMOE_DEVICE void copy_bytes(void* destination, const void* source, int present) {
  if (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(shared_offset(destination)),
                 "l"(source), "r"(present)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4, %2;" ::"r"(shared_offset(destination)),
                 "l"(source), "r"(present)
                 : "memory");
  }
}

// Copies 16 bytes, or makes them zero.
FMOE_DEVICE void copy_pack(void* destination, const void* source, bool present) {
  asm volatile(
      "{ .reg .pred absent; setp.eq.u32 absent, %2, 0; cp.async.cg.shared.global.L2::256B [%0], [%1], 16, "
      "absent; }" ::"r"(shared_offset(destination)),
      "l"(source), "r"(u32{present})
      : "memory");
}

// wgmma has its number of routes in the instruction, so the code around it is compiled for each.
template <int Count>
struct Routes {
  static constexpr int count = Count;
};

// Calls Work::run(routes, arguments...). NVRTC would take a generic lambda for host code.
template <int Least, int Most, typename Work, typename... Arguments>
FMOE_DEVICE void with_routes(int count, Arguments&... arguments) {
  if constexpr (Most > Least) {
    if (count < Most) return with_routes<Least, Most - kTile, Work>(count, arguments...);
  }
  Work::run(Routes<Most>{}, arguments...);
}

// All of the routes if they are at most `Most`, and otherwise half.
template <int Most, int Count>
FMOE_DEVICE Routes<(Count <= Most ? Count : Count / 2)> part_of(Routes<Count>) {
  return {};
}

// Swizzled rows of 64 values in shared memory, from some multiple of 16 of their depth on.
struct SharedRows {
  u32 start;  // In packs.
};

FMOE_DEVICE SharedRows shared_rows(const void* first) { return {shared_offset(first) / 16 | 1 << 16}; }
FMOE_DEVICE SharedRows moved(SharedRows rows, int down, int deeper) {
  return {rows.start + down * kStagePacks + deeper / 8};
}
FMOE_DEVICE u64 descriptor(SharedRows rows) { return u64{1} << 62 | u64{1024 / 16} << 32 | rows.start; }

// Eight of the rows, through 32 of the depth, as one pack of an Operand.
FMOE_DEVICE Pack read_operand(SharedRows first, int down, int deeper) {
  const u32 row = lane_index() % 8;
  const u32 mine = (row * kStagePacks + (lane_index() / 8 ^ row)) * 16;
  Pack pack;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pack.words[0]), "=r"(pack.words[1]), "=r"(pack.words[2]), "=r"(pack.words[3])
               : "r"((mine ^ 2 * deeper) + ((first.start & 0xFFFF) + down * kStagePacks) * 16)
               : "memory");
  return pack;
}

// The operands of N routes' sums, and their places in the instruction.
#define FMOE_FOUR(c, i) c(sums[i]), c(sums[i + 1]), c(sums[i + 2]), c(sums[i + 3])
#define FMOE_SUMS_OF_16(c) FMOE_FOUR(c, 0), FMOE_FOUR(c, 4)
#define FMOE_SUMS_OF_32(c) FMOE_SUMS_OF_16(c), FMOE_FOUR(c, 8), FMOE_FOUR(c, 12)
#define FMOE_SUMS_OF_40(c) FMOE_SUMS_OF_32(c), FMOE_FOUR(c, 16)
#define FMOE_SUMS_OF_48(c) FMOE_SUMS_OF_40(c), FMOE_FOUR(c, 20)
#define FMOE_SUMS_OF_56(c) FMOE_SUMS_OF_48(c), FMOE_FOUR(c, 24)
#define FMOE_SUMS_OF_64(c) FMOE_SUMS_OF_56(c), FMOE_FOUR(c, 28)
#define FMOE_SUMS_OF_72(c) FMOE_SUMS_OF_64(c), FMOE_FOUR(c, 32)
#define FMOE_SUMS_OF_80(c) FMOE_SUMS_OF_72(c), FMOE_FOUR(c, 36)
#define FMOE_SUMS_OF_96(c) FMOE_SUMS_OF_80(c), FMOE_FOUR(c, 40), FMOE_FOUR(c, 44)
#define FMOE_SUMS_OF_112(c) FMOE_SUMS_OF_96(c), FMOE_FOUR(c, 48), FMOE_FOUR(c, 52)
#define FMOE_SUMS_OF_128(c) FMOE_SUMS_OF_112(c), FMOE_FOUR(c, 56), FMOE_FOUR(c, 60)
#define FMOE_SUMS_OF_144(c) FMOE_SUMS_OF_128(c), FMOE_FOUR(c, 64), FMOE_FOUR(c, 68)
#define FMOE_SUMS_OF_160(c) FMOE_SUMS_OF_144(c), FMOE_FOUR(c, 72), FMOE_FOUR(c, 76)
#define FMOE_PLACES_OF_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define FMOE_PLACES_OF_32 FMOE_PLACES_OF_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FMOE_PLACES_OF_40 FMOE_PLACES_OF_32 ", %16, %17, %18, %19"
#define FMOE_PLACES_OF_48 FMOE_PLACES_OF_40 ", %20, %21, %22, %23"
#define FMOE_PLACES_OF_56 FMOE_PLACES_OF_48 ", %24, %25, %26, %27"
#define FMOE_PLACES_OF_64 FMOE_PLACES_OF_56 ", %28, %29, %30, %31"
#define FMOE_PLACES_OF_72 FMOE_PLACES_OF_64 ", %32, %33, %34, %35"
#define FMOE_PLACES_OF_80 FMOE_PLACES_OF_72 ", %36, %37, %38, %39"
#define FMOE_PLACES_OF_96 FMOE_PLACES_OF_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define FMOE_PLACES_OF_112 FMOE_PLACES_OF_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define FMOE_PLACES_OF_128 FMOE_PLACES_OF_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define FMOE_PLACES_OF_144 FMOE_PLACES_OF_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define FMOE_PLACES_OF_160 FMOE_PLACES_OF_144 ", %72, %73, %74, %75, %76, %77, %78, %79"

// sums[64 rows][N routes] += weights[64][16] * transpose(inputs[N][16]), by four waves. The weights are in
// registers or in shared memory, and a first product replaces the sums. So does start_over(), in the
// same registers, where the compiler would otherwise take new ones until it ran out. The arguments after N
// number the operands that follow the sums.
#define FMOE_FROM_REGISTERS(name, access, adds, N, a, b, c, d, e)                                          \
  FMOE_DEVICE void name(float* sums, const Pack& weights, SharedRows inputs, Routes<N>) {                  \
    asm volatile(FMOE_WGMMA(N, FMOE_PLACES_OF_##N) "{%" #a ", %" #b ", %" #c ", %" #d "}, %" #e ", " #adds \
                                                   ", 1, 1, 0;"                                            \
                 : FMOE_SUMS_OF_##N(access)                                                                \
                 : "r"(weights.words[0]), "r"(weights.words[1]), "r"(weights.words[2]),                    \
                   "r"(weights.words[3]), "l"(descriptor(inputs)));                                        \
  }
#define FMOE_PRODUCTS(N, a, b, c, d, e)                                                           \
  FMOE_FROM_REGISTERS(start_first_product, "=f", 0, N, a, b, c, d, e)                             \
  FMOE_FROM_REGISTERS(start_over, "+f", 0, N, a, b, c, d, e)                                      \
  FMOE_FROM_REGISTERS(start_product, "+f", 1, N, a, b, c, d, e)                                   \
  FMOE_DEVICE void start_product(float* sums, SharedRows weights, SharedRows inputs, Routes<N>) { \
    asm volatile(FMOE_WGMMA(N, FMOE_PLACES_OF_##N) "%" #a ", %" #b ", 1, 1, 1, 0, 0;"             \
                 : FMOE_SUMS_OF_##N("+f")                                                         \
                 : "l"(descriptor(weights)), "l"(descriptor(inputs)));                            \
  }

FMOE_PRODUCTS(16, 8, 9, 10, 11, 12)
FMOE_PRODUCTS(32, 16, 17, 18, 19, 20)
FMOE_PRODUCTS(40, 20, 21, 22, 23, 24)
FMOE_PRODUCTS(48, 24, 25, 26, 27, 28)
FMOE_PRODUCTS(56, 28, 29, 30, 31, 32)
FMOE_PRODUCTS(64, 32, 33, 34, 35, 36)
FMOE_PRODUCTS(72, 36, 37, 38, 39, 40)
FMOE_PRODUCTS(80, 40, 41, 42, 43, 44)
FMOE_PRODUCTS(96, 48, 49, 50, 51, 52)
FMOE_PRODUCTS(112, 56, 57, 58, 59, 60)
FMOE_PRODUCTS(128, 64, 65, 66, 67, 68)
FMOE_PRODUCTS(144, 72, 73, 74, 75, 76)
FMOE_PRODUCTS(160, 80, 81, 82, 83, 84)

// The compiler does not know when wgmma touches its registers, and must move no use of them across these.
FMOE_DEVICE void hold(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
FMOE_DEVICE void hold(Pack& weights) {
  asm volatile(""
               : "+r"(weights.words[0]), "+r"(weights.words[1]), "+r"(weights.words[2]),
                 "+r"(weights.words[3]));
}

// Products start in batches, and finish in that order.
FMOE_DEVICE void open_batch() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FMOE_DEVICE void close_batch() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int LeftRunning>
FMOE_DEVICE void finish_batches() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LeftRunning) : "memory");
}

}  // namespace
}  // namespace fmoe::device

#endif
