#ifndef FMOE_TILE_LAYOUT_CUH
#define FMOE_TILE_LAYOUT_CUH

// How a wave holds the operands of result[16][16] += a[16][32] * transpose(b[16][32]).
// Matrix units want each lane's depth indices scattered, but a sum may take its terms in any order. So a
// lane holds eight consecutive values of both operands, which it can load as one Pack.
// Wave 32 follows NVIDIA's mma.m16n8k16; wave 64 follows CDNA's 16x16 MFMA.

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

FMOE_DEVICE int operand_row(int lane, int pack) { return kWave == 32 ? lane / 4 + 8 * pack : lane % 16; }
FMOE_DEVICE int operand_depth(int lane) { return 8 * (kWave == 32 ? lane % 4 : lane / 16); }

FMOE_DEVICE int result_row(int lane, int value) {
  return kWave == 32 ? lane / 4 + value / 2 % 2 * 8 : lane / 16 * 4 + value;
}

FMOE_DEVICE int result_column(int lane, int value) {
  return kWave == 32 ? value / 4 * 8 + lane % 4 * 2 + value % 2 : lane % 16;
}

}  // namespace
}  // namespace fmoe::device

#endif
