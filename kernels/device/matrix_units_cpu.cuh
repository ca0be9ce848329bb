#ifndef FMOE_MATRIX_UNITS_CPU_CUH
#define FMOE_MATRIX_UNITS_CPU_CUH

// The vendors' matrix instructions for the cpu back end. AMD's lane layouts are written out from its ISA
// manuals, and share nothing with tile_layout.cuh, which they test.

#include "tile_layout.cuh"

namespace fmoe::device {
namespace {

struct Cell {
  int row;
  int column;
};

// A unit says where each bf16 value of a lane's operand lies (b is transposed), and each value of its result.
struct Mma {
  static constexpr int kDepth = kTileDepth;
  static constexpr int kValues = 16;
  static Cell operand(int lane, int i) { return {lane / 4 + i / 8 * 8, lane % 4 * 8 + i % 8}; }
  static Cell result(int lane, int i) { return {lane / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane % 4 * 2 + i % 2}; }
};

struct Mfma {
  static constexpr int kDepth = 16;
  static constexpr int kValues = 4;
  static Cell operand(int lane, int i) { return {lane % 16, lane / 16 * 4 + i}; }
  static Cell result(int lane, int i) { return {lane / 16 * 4 + i, lane % 16}; }
};

struct WmmaGfx11 {
  static constexpr int kDepth = 16;
  static constexpr int kValues = 16;
  static Cell operand(int lane, int i) { return {lane % 16, i}; }
  static Cell result(int lane, int i) { return {2 * i + lane / 16, lane % 16}; }
};

struct WmmaGfx12 {
  static constexpr int kDepth = 16;
  static constexpr int kValues = 8;
  static Cell operand(int lane, int i) { return {lane % 16, i / 4 * 8 + lane / 16 * 4 + i % 4}; }
  static Cell result(int lane, int i) { return {lane / 16 * 8 + i, lane % 16}; }
};

struct TileLane {
  Result* result;
  const bf16* a;
  const bf16* b;
};

using Quad = float __attribute__((vector_size(16), aligned(4)));

// It touches no kernel's memory, and is the emulator's hottest loop.
template <int Depth>
__attribute__((no_sanitize("address", "thread", "undefined"))) void multiply_arrays(
    const float (&a)[kTile][Depth], const float (&b)[Depth][kTile], float start,
    Quad (&product)[kTile][kTile / 4]) {
  for (int row = 0; row < kTile; ++row) {
    Quad sums[kTile / 4] = {Quad{} + start};
    for (int depth = 0; depth < Depth; ++depth) {
#pragma GCC unroll 4
      for (int i = 0; i < kTile / 4; ++i)
        sums[i] += a[row][depth] * reinterpret_cast<const Quad*>(b[depth])[i];
    }
    for (int i = 0; i < kTile / 4; ++i) product[row][i] = sums[i];
  }
}

template <typename Unit>
void multiply_posted(void* const* lanes) {
  constexpr int kDistinctLanes = kTile * Unit::kDepth / Unit::kValues;
  const auto posted = [&](int lane) { return *static_cast<TileLane*>(lanes[lane]); };
  float a[kTile][Unit::kDepth];
  float b[Unit::kDepth][kTile];
  for (int lane = 0; lane < kDistinctLanes; ++lane) {
    for (int i = 0; i < Unit::kValues; ++i) {
      const auto [row, depth] = Unit::operand(lane, i);
      a[row][depth] = float_from_bits(u32{posted(lane).a[i]} << 16);
      b[depth][row] = float_from_bits(u32{posted(lane).b[i]} << 16);
    }
  }
  // The other lanes must repeat those, or the result is undefined.
  float start = 0;
  for (int lane = kDistinctLanes; lane < kWave; ++lane) {
    const TileLane twin = posted(lane - kDistinctLanes);
    if (!std::equal(twin.a, twin.a + Unit::kValues, posted(lane).a) ||
        !std::equal(twin.b, twin.b + Unit::kValues, posted(lane).b))
      start = NAN;
  }
  Quad product[kTile][kTile / 4];
  multiply_arrays(a, b, start, product);
  for (int lane = 0; lane < kWave; ++lane) {
    for (int i = 0; i < kResultValues; ++i) {
      const auto [row, column] = Unit::result(lane, i);
      posted(lane).result->values[i] += product[row][column / 4][column % 4];
    }
  }
}

template <typename Unit>
void matrix_instruction(Result& result, const void* a, const void* b, int line) {
  TileLane mine{&result, static_cast<const bf16*>(a), static_cast<const bf16*>(b)};
  cpu::wave_collective(&mine, multiply_posted<Unit>, line);
}

}  // namespace

#if FMOE_WAVE == 64

FMOE_DEVICE void mfma(Result& result, const u32* a, const u32* b) {
  matrix_instruction<Mfma>(result, a, b, __LINE__);
}

#else

FMOE_DEVICE void wmma_gfx11(Result& result, const Operand& a, const Operand& b) {
  matrix_instruction<WmmaGfx11>(result, &a, &b, __LINE__);
}
FMOE_DEVICE void wmma_gfx12(Result& result, const Pack& a, const Pack& b) {
  matrix_instruction<WmmaGfx12>(result, &a, &b, __LINE__);
}

template <int Mask>
FMOE_DEVICE Pack from_lane_xor(Pack mine) {
  const auto trade = [](void* const* lanes) {
    for (int lane = 0; lane < kWave; ++lane) {
      if ((lane & Mask) == 0)
        std::swap(*static_cast<Pack*>(lanes[lane]), *static_cast<Pack*>(lanes[lane | Mask]));
    }
  };
  cpu::wave_collective(&mine, trade, __LINE__);
  return mine;
}

#endif

}  // namespace fmoe::device

#include "amd_tiles.cuh"

namespace fmoe::device {

FMOE_DEVICE void multiply_tiles(Result& result, const Operand& a, const Operand& b,
                                [[maybe_unused]] int line = __builtin_LINE()) {
  if constexpr (kWave == 32) {
    if (rdna_generation() == 0) return matrix_instruction<Mma>(result, &a, &b, line);
  }
  multiply_amd_tiles(result, a, b);
}

template <int Columns>
FMOE_DEVICE void multiply_columns(Result& result, const Operand& a, const Operand& b) {
  multiply_tiles(result, a, b);
}

}  // namespace fmoe::device

#endif
