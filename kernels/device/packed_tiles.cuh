#ifndef FMOE_PACKED_TILES_CUH
#define FMOE_PACKED_TILES_CUH

// Packed weights, unpacked in registers into matrix operands. A wave takes 128 of the depth at a time, in
// four steps. A sum may take its terms in any order, so each lane owns 32 consecutive ones and loads them
// whole, and word i of a pack holds its values i and i + 4, which one mask extracts. Every operand is exact
// in bf16; a scale that would spoil that multiplies the result instead.

#include "experts_common.cuh"
#include "weight_formats.cuh"

namespace fmoe::device {
namespace {

constexpr int kPackedSteps = kDecodeDepth / kTileDepth;
constexpr u32 kNegativeZeros = 0x80008000;

// The matrix rows that a lane loads, by tile and pack.
using LaneRows = int[2][kOperandPacks];

FMOE_DEVICE u32 twice(u32 half) { return half * 0x10001; }
FMOE_DEVICE u32 byte_of(u32 word, int index) { return word >> (8 * index) & 0xFF; }
FMOE_DEVICE u32 times(u32 pair, u32 factors) { return fma_pairs(pair, factors, kNegativeZeros); }
FMOE_DEVICE u32 two_to_the(int exponent) { return twice((127 + exponent) << 7); }

// Which 32 of the wave's 128 this lane owns.
FMOE_DEVICE int my_quarter() { return operand_depth(lane_index()) / 8; }

// Eight inputs, in the order of the weights.
FMOE_DEVICE Pack paired(const Pack& values) {
  const u32* words = values.words;
  return {{low_halves(words[0], words[2]), high_halves(words[0], words[2]), low_halves(words[1], words[3]),
           high_halves(words[1], words[3])}};
}

// Nibbles i and i + 4, times 2^-126. A sign must end up six places further from its magnitude, and one
// selection does that for both nibbles of a byte.
FMOE_DEVICE u32 tiny_fp4_pair(u32 word, int i) {
  constexpr u32 kSigns = 0x88008800;
  if (planted(KernelFault::nibbles_swapped)) i ^= 1;
  const u32 both = i < 2 ? select_bits(kSigns, word << 8, word << 2) : select_bits(kSigns, word, word >> 6);
  return (i % 2 == 0 ? both << 4 : both) & 0x81C081C0;
}

// With `Small`, the scale must be below two, and one product does.
template <bool Small>
FMOE_DEVICE u32 e8m0_fp4_pair(u32 word, int i, u32 code) {
  if (planted(KernelFault::scale_bias)) --code;
  if (Small) return times(tiny_fp4_pair(word, i), twice((code + 126) << 7));
  return times(times(tiny_fp4_pair(word, i), two_to_the(126)), twice(code << 7));
}

// Bytes i and i + 2, for an i of 0 or 1, times 2^-120.
FMOE_DEVICE u32 tiny_fp8_pair(u32 word, int i) {
  return ((i == 0 ? word << 4 : word >> 4) & 0x07F007F0) | ((i == 0 ? word << 8 : word) & 0x80008000);
}

// What the formats share, unless they say otherwise.
struct PackedTiles : PlainLayout {
  // The steps that one of result_scale() covers, or zero when the operands hold every scale.
  static constexpr int kScaledSteps = 0;
  FMOE_DEVICE float result_scale(const MatrixArguments&, int, int, int) { return 1; }

  // The bytes of every E8M0 scale, or'ed together.
  template <typename Raw>
  FMOE_DEVICE u32 e8m0_codes(const Raw&) {
    return 0;
  }

  // The inputs that meet a quarter's weights in one step. Past the end the weights are zero.
  FMOE_DEVICE Pack inputs(const bf16* row, int depth, int start, int quarter, int step) {
    return *reinterpret_cast<const Pack*>(row + smaller(start + quarter * kTileDepth + 8 * step, depth - 8));
  }
};

// For the formats whose rows are contiguous. Row supplies load() and unpack().
template <typename Row>
struct RowTiles : PackedTiles {
  struct Raw {
    typename Row::Raw rows[2][kOperandPacks];
  };

  FMOE_DEVICE Raw load(const MatrixArguments& m, const LaneRows& rows, int start) {
    Raw raw = {};
    if (start >= m.depth) return raw;
    FMOE_UNROLL
    for (int i = 0; i < 2 * kOperandPacks; ++i)
      Row::load(raw.rows[i % 2][i / 2], m, rows[i % 2][i / 2], start);
    return raw;
  }

  template <bool Small>
  FMOE_DEVICE u32 unpack(const Raw& raw, const MatrixArguments& m, int half, int pack, int step, int word) {
    return Row::template unpack<Small>(raw.rows[half][pack], m, step, word);
  }
};

struct DsFp4Row {
  struct Raw {
    Pack codes;
    u32 scale;
  };

  FMOE_DEVICE void load(Raw& raw, const MatrixArguments& m, int row, int start) {
    const i64 block = i64{row} * (m.depth / 32) + start / 32 + my_quarter();
    raw = {load_streaming(m.data + 16 * block), m.scales[block]};
  }

  template <bool Small>
  FMOE_DEVICE u32 unpack(const Raw& raw, const MatrixArguments&, int step, int word) {
    return e8m0_fp4_pair<Small>(raw.codes.words[step], word, raw.scale);
  }
};

struct Nvfp4Row {
  struct Raw {
    Pack codes;
    u32 scales;
  };

  FMOE_DEVICE void load(Raw& raw, const MatrixArguments& m, int row, int start) {
    const int blocks = m.depth / 16;
    const int first = start / 16 + 2 * my_quarter();
    const i64 block = i64{row} * blocks + first;
    if (first >= blocks) return;
    if (blocks % 2 == 0) {
      raw = {load_streaming(m.data + 8 * block), half_at(m.scales + block, 0)};
      return;
    }
    // Such rows are only 8-byte aligned.
    FMOE_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (first + i >= blocks) continue;
      raw.codes.words[2 * i] = reinterpret_cast<const u32*>(m.data)[2 * (block + i)];
      raw.codes.words[2 * i + 1] = reinterpret_cast<const u32*>(m.data)[2 * (block + i) + 1];
      raw.scales |= u32{m.scales[block + i]} << (8 * i);
    }
  }

  // For tiny_fp4_pair(), from the tiny_fp8_pair() of two scales.
  FMOE_DEVICE u32 factors(u32 tiny_scales) {
    return times(times(tiny_scales, two_to_the(120)), two_to_the(126 - 8));
  }

  template <bool Small>
  FMOE_DEVICE u32 unpack(const Raw& raw, const MatrixArguments&, int step, int word) {
    return times(tiny_fp4_pair(raw.codes.words[step], word),
                 factors(tiny_fp8_pair(twice(raw.scales), step / 2)));
  }
};

struct Fp8Row {
  struct Raw {
    Pack codes[2];
  };

  // Each load of a wave takes whole sectors, so a lane owns two runs of 16.
  FMOE_DEVICE void load(Raw& raw, const MatrixArguments& m, int row, int start) {
    const u8* codes = m.data + flat(m, row, start + 16 * my_quarter());
    raw = {{load_streaming(codes), load_streaming(codes + 64)}};
  }

  template <bool Small>
  FMOE_DEVICE u32 unpack(const Raw& raw, const MatrixArguments& m, int step, int word) {
    const u32 bytes = raw.codes[step / 2].words[step % 2 * 2 + word / 2];
    const bool fnuz = m.fnuz || planted(KernelFault::fn_read_as_fnuz);
    return times(tiny_fp8_pair(bytes, word % 2), two_to_the(fnuz ? 119 : 120));
  }
};

// A step is one block, since both operands have a scale for each. A lane takes four bytes of it, which are
// only 2-byte aligned.
struct Q4Row {
  struct Raw {
    u16 halves[kPackedSteps][2];
  };

  FMOE_DEVICE void load(Raw& raw, const MatrixArguments& m, int row, int start) {
    read(raw, Q4::block(m, row, start), m.depth - start);
  }

  FMOE_DEVICE void read(Raw& raw, const u8* blocks, int depth_left) {
    const u8* bytes = blocks + 2 + 4 * my_quarter();
    FMOE_UNROLL
    for (int step = 0; step < kPackedSteps; ++step) {
      if (step * kTileDepth >= depth_left) continue;
      raw.halves[step][0] = half_at(bytes, 9 * step);
      raw.halves[step][1] = half_at(bytes, 9 * step + 1);
    }
  }

  template <bool Small>
  FMOE_DEVICE u32 unpack(const Raw& raw, const MatrixArguments&, int step, int word) {
    const int nibble = planted(KernelFault::q4_adjacent_nibbles) ? word : word % 2 * 2 + word / 2;
    const u32 codes = low_halves(raw.halves[step][0], raw.halves[step][1]) >> (4 * nibble);
    // 0x4300 is 128, whose last bit is worth one; 0xC308 is -136.
    return fma_pairs((codes & 0x000F000F) | twice(0x4300), twice(0x3F80), twice(0xC308));
  }
};

template <typename F>
struct Tiles;

template <>
struct Tiles<DsFp4> : RowTiles<DsFp4Row> {
  FMOE_DEVICE u32 e8m0_codes(const Raw& raw) {
    u32 codes = 0;
    FMOE_UNROLL
    for (int i = 0; i < 2 * kOperandPacks; ++i) codes |= raw.rows[i % 2][i / 2].scale;
    return codes;
  }
};

template <>
struct Tiles<Nvfp4> : RowTiles<Nvfp4Row> {
  // The largest scale, 448, would overflow beside the 2^126 that the codes need.
  static constexpr float kTermScale = 0x1p8F;
};

template <>
struct Tiles<Fp8Block> : RowTiles<Fp8Row> {
  static constexpr int kScaledSteps = kPackedSteps;
  FMOE_DEVICE float result_scale(const MatrixArguments& m, int row, int i, int) {
    if (planted(KernelFault::fp8_scales_transposed))
      return widen(half_at(m.scales, i / 128 * (m.rows / 128) + row / 128));
    return Fp8Block::scale(m, row, i);
  }

  // A pair of weights is every other byte of one word.
  FMOE_DEVICE Pack inputs(const bf16* row, int, int start, int quarter, int step) {
    const Pack x = *reinterpret_cast<const Pack*>(row + start + step / 2 * 64 + quarter * 16 + step % 2 * 8);
    return {{x.words[0], x.words[2], x.words[1], x.words[3]}};
  }
};

template <>
struct Tiles<Q4> : RowTiles<Q4Row> {
  static constexpr int kScaledSteps = 1;
  FMOE_DEVICE float result_scale(const MatrixArguments& m, int row, int start, int step) {
    return from_fp16(half_at(Q4::block(m, row, start), 9 * step));
  }

  // Four inputs for the low nibbles, and four for the high ones.
  FMOE_DEVICE Pack inputs(const bf16* row, int depth, int start, int quarter, int step) {
    const int at = smaller(start + step * kTileDepth, depth - kTileDepth) + 4 * quarter;
    const u64 low = *reinterpret_cast<const u64*>(row + at);
    const u64 high = *reinterpret_cast<const u64*>(row + at + 16);
    return {{static_cast<u32>(low), static_cast<u32>(high), static_cast<u32>(low >> 32),
             static_cast<u32>(high >> 32)}};
  }
};

// MXFP4 is transposed, so the rows are dealt out to make those of a lane adjacent: one load has a byte of
// each.
template <>
struct Tiles<Mxfp4> : PackedTiles {
  struct Raw {
    u32 lines[16];
    u32 scales;
  };

  FMOE_DEVICE int position(int row) {
    constexpr int kRowsOfPack = kTile / kOperandPacks;
    return row % kRowsOfPack * kOperandPacks + row / kRowsOfPack;
  }

  // Rows past the end repeat the last tile; their results are not stored.
  template <Stage S>
  FMOE_DEVICE int row(const ExpertsArguments& a, int pair, int half, int row) {
    const int pairs = width_of<S>(a) / unit_of<S>(1, 0, 0);
    const int index = smaller(pair, pairs - 1) * kTile + position(row);
    return S == Stage::gate_up && planted(KernelFault::interleaving_ignored) ? half * a.intermediate + index
                                                                             : 2 * index + half;
  }

  template <Stage S>
  FMOE_DEVICE int unit(int pair, int half, int row) {
    const int index = pair * kTile + position(row);
    return S == Stage::gate_up ? index : 2 * index + half;
  }

  FMOE_DEVICE u32 e8m0_codes(const Raw& raw) { return raw.scales; }

  FMOE_DEVICE Pack inputs(const bf16* row, int depth, int start, int quarter, int step) {
    return reinterpret_cast<const Pack*>(row +
                                         smaller(start + quarter * kTileDepth, depth - kTileDepth))[step];
  }

  // `line` points to the first of them.
  FMOE_DEVICE u32 of_my_rows(const u8* line, const LaneRows& rows) {
    if (planted(KernelFault::interleaving_ignored)) {
      u32 bytes = 0;
      FMOE_UNROLL
      for (int i = 0; i < 2 * kOperandPacks; ++i)
        bytes |= u32{line[rows[i % 2][i / 2] - rows[0][0]]} << (8 * i);
      return bytes;
    }
    return kOperandPacks == 2 ? load_streaming_word(line) : half_at(line, 0);
  }

  FMOE_DEVICE Raw load(const MatrixArguments& m, const LaneRows& rows, int start) {
    Raw raw = {};
    const int block = start / 32 + my_quarter();
    if (block * 32 >= m.depth) return raw;
    raw.scales = of_my_rows(m.scales + rows[0][0] + i64{block} * m.rows, rows);
    const u8* first = m.data + rows[0][0] + i64{block * 16} * m.rows;
    FMOE_UNROLL
    for (int line = 0; line < 16; ++line) raw.lines[line] = of_my_rows(first + i64{line} * m.rows, rows);
    return raw;
  }

  template <bool Small>
  FMOE_DEVICE u32 unpack(const Raw& raw, const MatrixArguments&, int half, int pack, int step, int word) {
    const u32* lines = raw.lines + 4 * step + word / 2;
    const u32 two_rows = pack == 0 ? low_halves(lines[0], lines[2]) : high_halves(lines[0], lines[2]);
    return e8m0_fp4_pair<Small>(two_rows, 2 * half + word % 2, byte_of(raw.scales, 2 * pack + half));
  }
};

template <typename Layout, Stage S>
FMOE_DEVICE void find_rows(const ExpertsArguments& a, int pair, LaneRows& rows) {
  FMOE_UNROLL
  for (int i = 0; i < 2 * kOperandPacks; ++i)
    rows[i % 2][i / 2] = Layout::template row<S>(a, pair, i % 2, operand_row(lane_index(), i / 2));
}

template <typename F, bool Small>
FMOE_DEVICE void unpack_step(const typename Tiles<F>::Raw& raw, const MatrixArguments& m, int step,
                             Operand (&weights)[2]) {
  FMOE_UNROLL
  for (int i = 0; i < 8 * kOperandPacks; ++i)
    weights[i / 4 % 2].packs[i / 8].words[i % 4] =
        Tiles<F>::template unpack<Small>(raw, m, i / 4 % 2, i / 8, step, i % 4);
}

// Moves the products into the sums, under their scales: weight_scale(half, row) gives a row's, and
// input_scale(tile, value) a column's. Only the first `values` of each result are moved.
template <typename F, int RouteTiles, typename WeightScale, typename InputScale>
FMOE_DEVICE void add_scaled(WeightScale weight_scale, InputScale input_scale,
                            Result (&products)[2][RouteTiles], Result (&sums)[2][RouteTiles],
                            int values = kResultValues) {
  FMOE_UNROLL
  for (int i = 0; i < 2 * kResultValues; ++i) {
    const int half = i / kResultValues;
    const int value = i % kResultValues;
    if (value >= values) continue;
    // All of a tile's rows lie in one of FP8's blocks.
    const int row = F::kInputs == InputCodes::int8 ? result_row(lane_index(), value) : 0;
    const float scale = weight_scale(half, row);
    FMOE_UNROLL
    for (int tile = 0; tile < RouteTiles; ++tile) {
      float& product = products[half][tile].values[value];
      sums[half][tile].values[value] +=
          product * (F::kInputs == InputCodes::int8 ? scale * input_scale(tile, value) : scale);
      product = 0;
    }
  }
}

}  // namespace
}  // namespace fmoe::device

#endif
