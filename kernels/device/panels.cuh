#ifndef FMOE_PANELS_CUH
#define FMOE_PANELS_CUH

// A matrix product by a block of four waves. Its operands pass through shared memory in panels of 64 by 64,
// which Hopper's matrix units read either way round.

#include "shared_tiles.cuh"
#include "window.cuh"

namespace fmoe::device {
namespace {

constexpr int kPanelTiles = kPanel / kTile;
constexpr int kPanelPacks = kPanel * kStagePacks;

// results = scale * a * transpose(b), where an operand's depth runs along its rows, or down its columns.
// Every pitch and width is a multiple of 8.
struct PanelProduct {
  Window a;
  Window b;
  int depth;
  bf16* results;
  int rows;
  int columns;  // Also their pitch.
  float scale;
};

// `first` counts the results' rows or columns.
template <bool Down>
FMOE_DEVICE void fetch_panel(Pack* panel, const Window& from, int first, int depth) {
  constexpr int kRowsAtOnce = kPanelWaves * kWave / kStagePacks;
  const int row = (Down ? depth : first) + thread_index() / kStagePacks;
  const int column = (Down ? first : depth) + thread_index() % kStagePacks * 8;
  const bf16* source = from.values + (i64{row} * from.pitch + column);
  Pack* mine = panel + shared_pack(thread_index() / kStagePacks, thread_index() % kStagePacks);
  FMOE_UNROLL
  for (int i = 0; i < kPanel; i += kRowsAtOnce)
    copy_async(mine + i * kStagePacks, source + i * from.pitch, row + i < from.rows && column < from.columns);
}

// Through the wave's own rows of `panel`, so that every store is whole.
FMOE_DEVICE void store_panel(const PanelProduct& p, const Result (&sums)[kPanelTiles], Pack* panel,
                             int first_row, int first_column) {
  FMOE_UNROLL
  for (int i = 0; i < kPanelTiles * kResultValues; i += 2) {
    const float* pair = sums[i / kResultValues].values + i % kResultValues;
    const int row = wave_index() * kTile + result_row(lane_index(), i % kResultValues);
    const int column = i / kResultValues * kTile + result_column(lane_index(), i % kResultValues);
    panel[shared_pack(row, column / 8)].words[column / 2 % 4] =
        narrow_pair(pair[0] * p.scale, pair[1] * p.scale);
  }
  sync_wave();
  const int pack = lane_index() % kStagePacks;
  const int column = first_column + pack * 8;
  FMOE_UNROLL
  for (int i = 0; i < kTile; i += kWave / kStagePacks) {
    const int row = wave_index() * kTile + i + lane_index() / kStagePacks;
    if (first_row + row < p.rows && column < p.columns) {
      *reinterpret_cast<Pack*>(p.results + (i64{first_row + row} * p.columns + column)) =
          panel[shared_pack(row, pack)];
    }
  }
}

// A piece of the results is `Rows` by `Columns` panels. The block makes `count` of them from `first` on, each
// below the last or to its right, and its copies run ahead from one into the next.
template <bool ADown, bool BDown, int Rows, int Columns, int Stages, bool Below>
FMOE_DEVICE void multiply_panels(const PanelProduct& p, int first, int count) {
  const int end = smaller(first + count,
                          Below ? divide_up(p.rows, Rows * kPanel) : divide_up(p.columns, Columns * kPanel));
  const int steps = larger(divide_up(p.depth, kPanel), 1);
  const auto row_of = [](int piece, int panel) { return ((Below ? piece * Rows : 0) + panel) * kPanel; };
  const auto column_of = [](int piece, int panel) {
    return ((Below ? 0 : piece * Columns) + panel) * kPanel;
  };
  const auto stage = [](u32 turn) {
    return shared_memory<Pack>() + turn % Stages * (Rows + Columns) * kPanelPacks;
  };
  PieceCursor next{first};
  const auto fetch = [&](Pack* panels) {
    if (next.piece < end) {
      FMOE_UNROLL
      for (int i = 0; i < Rows; ++i)
        fetch_panel<ADown>(panels + i * kPanelPacks, p.a, row_of(next.piece, i), next.step * kPanel);
      FMOE_UNROLL
      for (int i = 0; i < Columns; ++i) {
        fetch_panel<BDown>(panels + (Rows + i) * kPanelPacks, p.b, column_of(next.piece, i),
                           next.step * kPanel);
      }
      advance(next, steps);
    }
    commit_copies();
  };

  FMOE_KEEP_ROLLED
  for (u32 turn = 0; turn < Stages - 1; ++turn) fetch(stage(turn));
  u32 turn = 0;
  FMOE_KEEP_ROLLED
  for (int piece = first; piece < end; ++piece) {
    Result sums[Rows * Columns][kPanelTiles] = {};
    FMOE_KEEP_ROLLED
    for (int step = 0; step < steps; ++step, ++turn) {
      wait_for_copies<Stages - 2>();
      WideTiles::publish_copies();
      sync_block();
      WideTiles::start_panels<ADown, BDown, Rows, Columns>(sums, stage(turn));
      fetch(stage(turn + Stages - 1));
      WideTiles::finish(sums);
    }
    // The stage just used is not filled again before the next step's barrier.
    sync_block();
    FMOE_UNROLL
    for (int i = 0; i < Rows * Columns; ++i) {
      store_panel(p, sums[i], stage(turn - 1) + i * kPanelPacks, row_of(piece, i / Columns),
                  column_of(piece, i % Columns));
    }
  }
}

}  // namespace
}  // namespace fmoe::device

#endif
