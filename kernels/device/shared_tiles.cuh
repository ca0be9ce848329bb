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

// Where a block's copies have got to. They run ahead of its products, from one piece into the next.
struct PieceCursor {
  int piece;
  int step = 0;
};

FMOE_DEVICE void advance(PieceCursor& cursor, int steps_of_piece) {
  cursor.step = cursor.step + 1 < steps_of_piece ? cursor.step + 1 : 0;
  cursor.piece += cursor.step == 0 ? 1 : 0;
}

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

  // With `Down`, the depth runs down the panel's columns.
  template <bool Down>
  FMOE_DEVICE Operand read_panel(const Pack* panel, int tile, int step) {
    Operand operand;
    for (int i = 0; i < 8 * kOperandPacks; ++i) {
      const int index = tile * kTile + operand_row(lane_index(), i / 8);
      const int depth = step * kTileDepth + operand_depth(lane_index()) + i % 8;
      const int column = Down ? index : depth;
      const Pack& pack = panel[shared_pack(Down ? depth : index, column / 8)];
      reinterpret_cast<bf16*>(&operand)[i] = reinterpret_cast<const bf16*>(&pack)[column % 8];
    }
    return operand;
  }

  // Each of the first `Rows` panels with each of the next `Columns`. A wave has 16 rows of every product.
  template <bool ADown, bool BDown, int Rows, int Columns>
  FMOE_DEVICE void start_panels(Result (&sums)[Rows * Columns][kPanel / kTile], const Pack* panels) {
    for (int i = 0; i < 2 * Rows * Columns; ++i) {
      const Pack* second = panels + (Rows + i / 2 % Columns) * kPanel * kStagePacks;
      const Operand a =
          read_panel<ADown>(panels + i / 2 / Columns * kPanel * kStagePacks, wave_index(), i % 2);
      for (int tile = 0; tile < kPanel / kTile; ++tile)
        multiply_tiles(sums[i / 2][tile], a, read_panel<BDown>(second, tile, i % 2));
    }
  }

  template <int Count, int Tiles>
  FMOE_DEVICE void finish(Result (&)[Count][Tiles]) {}
};

}  // namespace
}  // namespace fmoe::device

#if FMOE_WIDE_TILES && !defined(FMOE_EMULATED)
#include "wide_tiles_hopper.cuh"
#else
namespace fmoe::device {
namespace {
using WideTiles = WaveTiles<true>;
}
}  // namespace fmoe::device
#endif

#endif
