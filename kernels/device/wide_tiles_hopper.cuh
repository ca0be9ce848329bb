#ifndef FMOE_WIDE_TILES_HOPPER_CUH
#define FMOE_WIDE_TILES_HOPPER_CUH

// The products of shared_tiles.cuh as wgmma, which four waves issue together and which reads shared memory by
// itself.

#define FMOE_SUMS_8(n)                                                                                \
  "+f"(sums[n].values[0]), "+f"(sums[n].values[1]), "+f"(sums[n].values[2]), "+f"(sums[n].values[3]), \
      "+f"(sums[n].values[4]), "+f"(sums[n].values[5]), "+f"(sums[n].values[6]), "+f"(sums[n].values[7])
#define FMOE_SUMS_32(n) FMOE_SUMS_8(n), FMOE_SUMS_8(n + 1), FMOE_SUMS_8(n + 2), FMOE_SUMS_8(n + 3)
#define FMOE_FIRST_32                                                      \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FMOE_NEXT_32                                                                 \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FMOE_WGMMA(routes, sums) "wgmma.mma_async.sync.aligned.m64n" #routes "k16.f32.bf16.bf16 {" sums "}, "

namespace fmoe::device {
namespace {

// Rows of 128 bytes, swizzled, in groups of eight. `piece` counts 16 of the depth.
FMOE_DEVICE u64 descriptor(const Pack* rows, int piece) {
  constexpr u64 kLayout = u64{1} << 62 | u64{1024 / 16} << 32 | 1 << 16;
  return kLayout | ((shared_address(rows) & 0x3FFFF) / 16 + 2 * piece);
}

FMOE_DEVICE void wgmma(Result (&sums)[8], u64 weights, u64 inputs) {
  asm volatile(FMOE_WGMMA(128, FMOE_FIRST_32 ", " FMOE_NEXT_32) "%64, %65, 1, 1, 1, 0, 0;"
               : FMOE_SUMS_32(0), FMOE_SUMS_32(4)
               : "l"(weights), "l"(inputs));
}

FMOE_DEVICE void wgmma(Result (&sums)[8], const u32* upper, const u32* lower, u64 inputs) {
  asm volatile(FMOE_WGMMA(128, FMOE_FIRST_32 ", " FMOE_NEXT_32) "{%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
               : FMOE_SUMS_32(0), FMOE_SUMS_32(4)
               : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "l"(inputs));
}

FMOE_DEVICE void wgmma(Result (&sums)[4], const u32* upper, const u32* lower, u64 inputs) {
  asm volatile(FMOE_WGMMA(64, FMOE_FIRST_32) "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
               : FMOE_SUMS_32(0)
               : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "l"(inputs));
}

// The compiler does not know when wgmma touches its registers, and must move no use of them across this.
template <int Tiles>
FMOE_DEVICE void hold(Result (&both)[2][Tiles]) {
  FMOE_UNROLL
  for (int i = 0; i < 2 * Tiles; ++i) {
    Result* sums = both[i / Tiles];
    asm volatile("" : FMOE_SUMS_8(i % Tiles)::"memory");
  }
}

struct WideTiles {
  FMOE_DEVICE void publish_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  template <int Tiles>
  FMOE_DEVICE void start(Result (&sums)[2][Tiles], const Pack* const (&weights)[2], const Pack* inputs, int) {
    // The shuffle tells the compiler that the descriptors are the same in every lane.
    const u32 group = shuffle(wave_index() / 4, 0);
    hold(sums);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    FMOE_UNROLL
    for (int i = 0; i < 2 * kStageDepth / kTile; ++i) {
      const Pack* of_group = weights[i % 2] + group * 4 * kTile * kStagePacks;
      wgmma(sums[i % 2], descriptor(of_group, i / 2), descriptor(inputs, i / 2));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  template <int Tiles>
  FMOE_DEVICE void start(Result (&sums)[2][Tiles], Operand (&weights)[2], const Pack* inputs, int step, int) {
    hold(sums);
    FMOE_UNROLL
    for (int i = 0; i < 16; ++i) asm volatile("" : "+r"(weights[i / 8].packs[i / 4 % 2].words[i % 4]));
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Pack* packs = weights[i % 2].packs;
      wgmma(sums[i % 2], packs[0].words + i / 2 * 2, packs[1].words + i / 2 * 2,
            descriptor(inputs, 2 * step + i / 2));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  template <int Tiles>
  FMOE_DEVICE void finish(Result (&sums)[2][Tiles]) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    hold(sums);
  }
};

}  // namespace
}  // namespace fmoe::device

#endif
