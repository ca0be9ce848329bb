#ifndef FMOE_SHARED_TILES_CUH
#define FMOE_SHARED_TILES_CUH

// Products of a wave's two weight tiles with rows of inputs in shared memory. A row there has 64 values,
// which is two steps. Between start() and finish(), nothing else may touch the sums.

#include "prelude.cuh"

namespace fmoe::device {
namespace {

constexpr int kStagePacks = kStageDepth / 8;

// Hopper's 128-byte swizzle. It spreads anyone's reads over the banks.
FMOE_DEVICE int shared_pack(int row, int pack) { return row * kStagePacks + (pack ^ row % kStagePacks); }

// Wave by wave. With `Wide`, this is the cpu back end's model of wgmma.
template <bool Wide>
struct WaveTiles {
  FMOE_DEVICE Operand read(const Pack* rows, int tile, int step) {
    const int quarter = operand_depth(lane_index()) / 8;
    Operand operand;
    FMOE_UNROLL
    for (int pack = 0; pack < kOperandPacks; ++pack) {
      const int row = tile * kTile + operand_row(lane_index(), pack);
      operand.packs[pack] = rows[shared_pack(row, 2 * quarter + step)];
      for (int word = 0; Wide && word < 4; ++word)
        operand.packs[pack].words[word] = rows[shared_pack(row, 4 * step + word)].words[quarter];
    }
    return operand;
  }

  FMOE_DEVICE void publish_copies() {}

  // Tiles of routes from `live` on may be left out.
  template <int Tiles>
  FMOE_DEVICE void start(Result (&sums)[2][Tiles], Operand (&weights)[2], const Pack* inputs, int step,
                         int live) {
    FMOE_UNROLL
    for (int tile = 0; tile < Tiles; ++tile) {
      if (tile >= live) continue;
      const Operand routes = read(inputs, tile, step);
      multiply_tiles(sums[0][tile], weights[0], routes);
      multiply_tiles(sums[1][tile], weights[1], routes);
    }
  }

  // Both steps, with the weights in shared memory too: a tile for each wave.
  template <int Tiles>
  FMOE_DEVICE void start(Result (&sums)[2][Tiles], const Pack* const (&weights)[2], const Pack* inputs,
                         int live) {
    FMOE_UNROLL
    for (int step = 0; step < 2; ++step) {
      Operand mine[2] = {read(weights[0], wave_index(), step), read(weights[1], wave_index(), step)};
      start(sums, mine, inputs, step, live);
    }
  }

  template <int Tiles>
  FMOE_DEVICE void finish(Result (&)[2][Tiles]) {}
};

}  // namespace
}  // namespace fmoe::device

#if FMOE_WIDE_PREFILL && !defined(FMOE_EMULATED)
#include "wide_tiles_hopper.cuh"
#else
namespace fmoe::device {
namespace {
using WideTiles = WaveTiles<true>;
}
}  // namespace fmoe::device
#endif

#endif
