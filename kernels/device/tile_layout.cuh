#ifndef FMOE_TILE_LAYOUT_CUH
#define FMOE_TILE_LAYOUT_CUH

// How a wave holds the operands of result[16][16] += a[16][32] * transpose(b[16][32]).
// Matrix units want each lane's depth indices scattered, but a sum may take its terms in any order. So a
// lane holds eight consecutive values of both operands, which it can load as one Pack.
// Wave 64 follows CDNA's 16x16 MFMA. Wave 32 follows NVIDIA's mma.m16n8k16, or on RDNA comes as near to WMMA
// as two rows for each lane allow; amd_tiles.cuh does the rest.

namespace fmoe::device {
namespace {

constexpr int kOperandPacks = 64 / kWave;
constexpr int kResultValues = 256 / kWave;

struct Operand {
  Pack packs[kOperandPacks];
};

struct Result {
  float values[kResultValues];
};

FMOE_DEVICE int operand_row(int lane, int pack) {
  if (kWave == 64) return lane % 16;
  return (rdna_generation() != 0 ? lane % 8 : lane / 4) + 8 * pack;
}

FMOE_DEVICE int operand_depth(int lane) {
  if (kWave == 64) return lane / 16 * 8;
  return 8 * (rdna_generation() != 0 ? lane / 8 : lane % 4);
}

FMOE_DEVICE int result_row(int lane, int value) {
  if (kWave == 64) return lane / 16 * 4 + value;
  if (rdna_generation() == 11) return 2 * value + lane / 16;
  return rdna_generation() == 12 ? lane / 16 * 8 + value : lane / 4 + value / 2 % 2 * 8;
}

FMOE_DEVICE int result_column(int lane, int value) {
  return kWave == 64 || rdna_generation() != 0 ? lane % 16 : value / 4 * 8 + lane % 4 * 2 + value % 2;
}

}  // namespace
}  // namespace fmoe::device

#endif
