#include "window.cuh"

// Operands straight from memory, with no staging. The rows of `Tiles` operands are dealt out in turn: row r
// of tile t stands for index r * Tiles + t. A lane's values of all the tiles are then neighbours in memory,
// which makes transposed loads, and the stores of results, several values wide.

namespace fmoe::device {
namespace {

template <int Count>
struct alignas(2 * Count) Run {
  u32 words[Count / 2];
};

// `Count` values of one row, in loads of `Unit` values. The pitch must be a multiple of the unit.
template <int Count, int Unit = Count>
FMOE_DEVICE Run<Count> load_run(const Window& from, int row, int column) {
  Run<Count> run = {};
  FMOE_UNROLL
  for (int at = 0; at < Count; at += Unit) {
    if (row >= from.rows || column + at >= from.columns) continue;
    const auto part = *reinterpret_cast<const Run<Unit>*>(from.values + (row * from.pitch + column + at));
    FMOE_UNROLL
    for (int i = 0; i < Unit / 2; ++i) run.words[at / 2 + i] = part.words[i];
  }
  return run;
}

// Where the depth runs along the window's rows.
template <int Tiles, int Unit = 8>
FMOE_DEVICE Operand load_operand(const Window& from, int tile = 0) {
  Operand operand;
  FMOE_UNROLL
  for (int pack = 0; pack < kOperandPacks; ++pack) {
    const Run<8> run =
        load_run<8, Unit>(from, operand_row(lane_index(), pack) * Tiles + tile, operand_depth(lane_index()));
    operand.packs[pack] = {{run.words[0], run.words[1], run.words[2], run.words[3]}};
  }
  return operand;
}

template <int Tiles, int Unit = 8>
FMOE_DEVICE void load_operands(const Window& from, Operand (&operands)[Tiles]) {
  FMOE_UNROLL
  for (int tile = 0; tile < Tiles; ++tile) operands[tile] = load_operand<Tiles, Unit>(from, tile);
}

// Where the depth runs down the window's columns.
template <int Tiles>
FMOE_DEVICE void load_transposed(const Window& from, Operand (&operands)[Tiles]) {
  FMOE_UNROLL
  for (int pack = 0; pack < kOperandPacks; ++pack) {
    const int column = operand_row(lane_index(), pack) * Tiles;
    FMOE_UNROLL
    for (int word = 0; word < 4; ++word) {
      const int row = operand_depth(lane_index()) + 2 * word;
      const Run<Tiles> first = load_run<Tiles>(from, row, column);
      const Run<Tiles> second = load_run<Tiles>(from, row + 1, column);
      FMOE_UNROLL
      for (int i = 0; i < Tiles / 2; ++i) {
        operands[2 * i].packs[pack].words[word] = low_halves(first.words[i], second.words[i]);
        operands[2 * i + 1].packs[pack].words[word] = high_halves(first.words[i], second.words[i]);
      }
    }
  }
}

}  // namespace
}  // namespace fmoe::device
