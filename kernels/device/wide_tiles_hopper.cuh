#ifndef FMOE_WIDE_TILES_HOPPER_CUH
#define FMOE_WIDE_TILES_HOPPER_CUH

// The products of shared_tiles.cuh as wgmma, which four waves issue together and which reads shared memory by
// itself.

#define FMOE_SUMS_8(n)                                                                                \
  "+f"(sums[n].values[0]), "+f"(sums[n].values[1]), "+f"(sums[n].values[2]), "+f"(sums[n].values[3]), \
      "+f"(sums[n].values[4]), "+f"(sums[n].values[5]), "+f"(sums[n].values[6]), "+f"(sums[n].values[7])
#define FMOE_SUMS_32(n) FMOE_SUMS_8(n), FMOE_SUMS_8(n + 1), FMOE_SUMS_8(n + 2), FMOE_SUMS_8(n + 3)
#define FMOE_FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define FMOE_FIRST_32 \
  FMOE_FIRST_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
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

// The same rows when the depth runs down them. Both of its strides are those of a group.
FMOE_DEVICE u64 descriptor_down(const Pack* rows, int piece) {
  constexpr u64 kLayout = u64{1} << 62 | u64{1024 / 16} << 32 | 1024 / 16 << 16;
  return kLayout | ((shared_address(rows) & 0x3FFFF) / 16 + kTile * kStagePacks * piece);
}

template <bool ADown, bool BDown>
FMOE_DEVICE void wgmma(Result (&sums)[4], const Pack* a, const Pack* b, int piece) {
  asm volatile(FMOE_WGMMA(64, FMOE_FIRST_32) "%32, %33, 1, 1, 1, %34, %35;"
               : FMOE_SUMS_32(0)
               : "l"(ADown ? descriptor_down(a, piece) : descriptor(a, piece)),
                 "l"(BDown ? descriptor_down(b, piece) : descriptor(b, piece)), "n"(int{ADown}),
                 "n"(int{BDown}));
}

FMOE_DEVICE void wgmma(Result (&sums)[8], const u32* upper, const u32* lower, u64 inputs) {
  asm volatile(FMOE_WGMMA(128, FMOE_FIRST_32 ", " FMOE_NEXT_32) "{%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
               : FMOE_SUMS_32(0), FMOE_SUMS_32(4)
               : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "l"(inputs));
}

// The compiler does not know when wgmma touches its registers, and must move no use of them across this.
template <int Count, int Tiles>
FMOE_DEVICE void hold(Result (&all)[Count][Tiles]) {
  FMOE_UNROLL
  for (int i = 0; i < Count * Tiles; ++i) {
    Result* sums = all[i / Tiles];
    asm volatile("" : FMOE_SUMS_8(i % Tiles)::"memory");
  }
}

struct WideTiles {
  FMOE_DEVICE void publish_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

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

  template <bool ADown, bool BDown, int Rows, int Columns>
  FMOE_DEVICE void start_panels(Result (&sums)[Rows * Columns][kPanel / kTile], const Pack* panels) {
    hold(sums);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    FMOE_UNROLL
    for (int i = 0; i < Rows * Columns * kPanel / kTile; ++i) {
      const int product = i % (Rows * Columns);
      wgmma<ADown, BDown>(sums[product], panels + product / Columns * kPanel * kStagePacks,
                          panels + (Rows + product % Columns) * kPanel * kStagePacks, i / (Rows * Columns));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  template <int Count, int Tiles>
  FMOE_DEVICE void finish(Result (&sums)[Count][Tiles]) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    hold(sums);
  }
};

}  // namespace
}  // namespace fmoe::device

#endif
