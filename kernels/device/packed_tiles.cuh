#ifndef FMOE_PACKED_TILES_CUH
#define FMOE_PACKED_TILES_CUH

// Packed weights, unpacked in registers into matrix operands. A wave takes 128 of the depth at a time, in
// four steps. A sum may take its terms in any order, so each lane owns 32 consecutive ones and loads them
// whole. Every operand is exact in bf16; a scale that would spoil that multiplies the result instead.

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

FMOE_DEVICE u32 fp4_pair(u32 byte, u32 scales) {
  const u32 spread = planted(KernelFault::nibbles_swapped) ? byte >> 4 | byte << 16 : byte | byte << 12;
  const u32 tiny = (spread & 0x00070007) << 6 | (spread & 0x00080008) << 12;
  return fma_pairs(fma_pairs(tiny, twice((127 + 126) << 7), kNegativeZeros), scales, kNegativeZeros);
}

FMOE_DEVICE Pack fp4_pack(u32 word, u32 scales) {
  return {{fp4_pair(byte_of(word, 0), scales), fp4_pair(byte_of(word, 1), scales),
           fp4_pair(byte_of(word, 2), scales), fp4_pair(byte_of(word, 3), scales)}};
}

// `codes` has a byte in each half.
FMOE_DEVICE u32 fp8_pair(u32 codes, bool fnuz) {
  const u32 tiny = (codes & 0x007F007F) << 4 | (codes & 0x00800080) << 8;
  return fma_pairs(tiny, twice((127 + (fnuz ? 119 : 120)) << 7), kNegativeZeros);
}

FMOE_DEVICE u32 e8m0_pair(u32 code) {
  return twice((planted(KernelFault::scale_bias) ? code - 1 : code) << 7);
}
FMOE_DEVICE u32 spread_bytes(u32 half) { return (half | half << 8) & 0x00FF00FF; }

// What the formats share, unless they say otherwise.
struct PackedTiles {
  static constexpr bool kScalesResults = false;
  FMOE_DEVICE int lane_depth(int step) { return 4 * operand_depth(lane_index()) + 8 * step; }
  FMOE_DEVICE float result_scale(const MatrixArguments&, int, int) { return 1; }

  template <Stage S>
  FMOE_DEVICE int unit(int pair, int half, int row) {
    return unit_of<S>(pair, half, row);
  }
  template <Stage S>
  FMOE_DEVICE int row(const ExpertsArguments& a, int pair, int half, int row) {
    return matrix_row<S>(a, pair, half, row);
  }
};

// For the formats whose rows are contiguous. Row supplies load() and unpack().
template <typename Row>
struct RowTiles : PackedTiles {
  struct Raw {
    typename Row::Raw rows[2][kOperandPacks];
  };

  FMOE_DEVICE void load(Raw& raw, const MatrixArguments& m, const LaneRows& rows, int start) {
    FMOE_UNROLL
    for (int i = 0; i < 2 * kOperandPacks; ++i)
      Row::load(raw.rows[i % 2][i / 2], m, rows[i % 2][i / 2], start);
  }

  FMOE_DEVICE Pack unpack(const Raw& raw, const MatrixArguments& m, int half, int pack, int step) {
    return Row::unpack(raw.rows[half][pack], m, step);
  }
};

struct DsFp4Row {
  struct Raw {
    Pack codes;
    u32 scale;
  };

  FMOE_DEVICE void load(Raw& raw, const MatrixArguments& m, int row, int start) {
    const i64 at = flat(m, row, start + PackedTiles::lane_depth(0));
    raw = {load_streaming(m.data + at / 2), m.scales[at / 32]};
  }

  FMOE_DEVICE Pack unpack(const Raw& raw, const MatrixArguments&, int step) {
    return fp4_pack(raw.codes.words[step], e8m0_pair(raw.scale));
  }
};

// Rows may be only 8-byte aligned.
struct Nvfp4Row {
  struct Raw {
    u64 codes[2];
    u32 scales[2];
  };

  FMOE_DEVICE void load(Raw& raw, const MatrixArguments& m, int row, int start) {
    FMOE_UNROLL
    for (int block = 0; block < 2; ++block) {
      const int i = start + PackedTiles::lane_depth(2 * block);
      if (i >= m.depth) continue;
      raw.codes[block] = reinterpret_cast<const u64*>(m.data)[flat(m, row, i) / 16];
      raw.scales[block] = m.scales[flat(m, row, i) / 16];
    }
  }

  FMOE_DEVICE Pack unpack(const Raw& raw, const MatrixArguments&, int step) {
    return fp4_pack(static_cast<u32>(raw.codes[step / 2] >> (step % 2 * 32)),
                    fp8_pair(twice(raw.scales[step / 2]), false));
  }
};

struct Fp8Row {
  struct Raw {
    Pack codes[2];
  };

  FMOE_DEVICE void load(Raw& raw, const MatrixArguments& m, int row, int start) {
    const Pack* codes =
        reinterpret_cast<const Pack*>(m.data + flat(m, row, start + PackedTiles::lane_depth(0)));
    raw = {{codes[0], codes[1]}};
  }

  FMOE_DEVICE Pack unpack(const Raw& raw, const MatrixArguments& m, int step) {
    Pack pack;
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const u32 half = raw.codes[step / 2].words[step % 2 * 2 + i / 2] >> (i % 2 * 16) & 0xFFFF;
      pack.words[i] = fp8_pair(spread_bytes(half), m.fnuz || planted(KernelFault::fn_read_as_fnuz));
    }
    return pack;
  }
};

// A step is one block, since both operands have a scale for each. Blocks are only 2-byte aligned.
struct Q4Row {
  struct Raw {
    u32 halves[kPackedSteps][4];
  };

  FMOE_DEVICE void load(Raw& raw, const MatrixArguments& m, int row, int start) {
    FMOE_UNROLL
    for (int step = 0; step < kPackedSteps; ++step) {
      if (start + step * kTileDepth >= m.depth) continue;
      const u8* bytes = Q4::block(m, row, start + step * kTileDepth) + 2 + operand_depth(lane_index()) % 16;
      FMOE_UNROLL
      for (int i = 0; i < 4; ++i) raw.halves[step][i] = half_at(bytes, i);
    }
  }

  FMOE_DEVICE Pack unpack(const Raw& raw, const MatrixArguments&, int step) {
    Pack pack;
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const u32 half = raw.halves[step][i];
      const u32 codes = planted(KernelFault::q4_adjacent_nibbles)
                            ? half | half << 12
                            : spread_bytes(half) >> (operand_depth(lane_index()) / 16 * 4);
      // 0x4300 is 128, whose last bit is worth one; 0xC308 is -136.
      pack.words[i] = fma_pairs((codes & 0x000F000F) | twice(0x4300), twice(0x3F80), twice(0xC308));
    }
    return pack;
  }
};

template <typename F>
struct Tiles;

template <>
struct Tiles<DsFp4> : RowTiles<DsFp4Row> {};

template <>
struct Tiles<Nvfp4> : RowTiles<Nvfp4Row> {};

template <>
struct Tiles<Fp8Block> : RowTiles<Fp8Row> {
  static constexpr bool kScalesResults = true;
  FMOE_DEVICE float result_scale(const MatrixArguments& m, int row, int i) {
    if (planted(KernelFault::fp8_scales_transposed))
      return widen(half_at(m.scales, i / 128 * (m.rows / 128) + row / 128));
    return Fp8Block::scale(m, row, i);
  }
};

template <>
struct Tiles<Q4> : RowTiles<Q4Row> {
  static constexpr bool kScalesResults = true;
  FMOE_DEVICE int lane_depth(int step) { return step * kTileDepth + operand_depth(lane_index()); }
  FMOE_DEVICE float result_scale(const MatrixArguments& m, int row, int i) { return Q4::scale(m, row, i); }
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

  template <Stage S>
  FMOE_DEVICE int row(const ExpertsArguments& a, int pair, int half, int row) {
    const int index = pair * kTile + position(row);
    return S == Stage::gate_up && planted(KernelFault::interleaving_ignored) ? half * a.intermediate + index
                                                                             : 2 * index + half;
  }

  template <Stage S>
  FMOE_DEVICE int unit(int pair, int half, int row) {
    const int index = pair * kTile + position(row);
    return S == Stage::gate_up ? index : 2 * index + half;
  }

  FMOE_DEVICE u32 of_my_rows(const u8* line, const LaneRows& rows) {
    if (planted(KernelFault::interleaving_ignored)) {
      u32 bytes = 0;
      FMOE_UNROLL
      for (int i = 0; i < 2 * kOperandPacks; ++i) bytes |= u32{line[rows[i % 2][i / 2]]} << (8 * i);
      return bytes;
    }
    return kOperandPacks == 2 ? *reinterpret_cast<const u32*>(line + rows[0][0])
                              : half_at(line + rows[0][0], 0);
  }

  FMOE_DEVICE void load(Raw& raw, const MatrixArguments& m, const LaneRows& rows, int start) {
    const int i = start + lane_depth(0);
    if (i >= m.depth) return;
    raw.scales = of_my_rows(m.scales + i64{i / 32} * m.rows, rows);
    FMOE_UNROLL
    for (int line = 0; line < 16; ++line)
      raw.lines[line] = of_my_rows(m.data + i64{i / 2 + line} * m.rows, rows);
  }

  FMOE_DEVICE Pack unpack(const Raw& raw, const MatrixArguments&, int half, int pack, int step) {
    const u32 scales = e8m0_pair(byte_of(raw.scales, 2 * pack + half));
    Pack result;
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i)
      result.words[i] = fp4_pair(byte_of(raw.lines[4 * step + i], 2 * pack + half), scales);
    return result;
  }
};

}  // namespace
}  // namespace fmoe::device

#endif
