#ifndef FMOE_LORA_ARGUMENTS_CUH
#define FMOE_LORA_ARGUMENTS_CUH

#include "arguments.cuh"

namespace fmoe {

// The input's side has x, dx, A and dA. The output's has dy, y, B and dB.
struct LoraSide {
  const bf16* values;
  bf16* results;
  const bf16* weights;
  bf16* gradient;
  bf16* thin;  // Scratch: `values` times `weights`, which is H or dH.
  int width;
  int rows;
  bool padded;
  float scale;  // Of every product that reads or writes this side's rows.
};

struct LoraArguments {
  const int* splits;
  const int* real_splits;  // The same array where there is no padding.
  LoraSide input;
  LoraSide output;
  int experts;
  int rank;
  int spans;        // Wide kernels only: the blocks that share a width,
  int span_pieces;  // and the pieces of it that each one makes.
  bool backward;
};

constexpr int kLoraSplitsPerLaunch = 256;

// The host's splits travel as arguments, so the caller may reuse its array at once.
struct LoraSplitsArguments {
  int* splits;
  int* real_splits;
  int count;
  int values[2][kLoraSplitsPerLaunch];
};

constexpr int kLoraBlockRows = 64;
constexpr int kLoraStrip = 64;  // The columns that a wave takes at once.
constexpr int kLoraMostRank = 128;
constexpr int kLoraRowWaves = 8;
constexpr int kLoraGradientWaves = 4;

// The wide kernels. Few blocks shrink, so each has this many panels for its copies in flight.
constexpr int kLoraShrinkPanels = 12;
// The panels of a side's width in one piece of the results, and the stages of that kernel.
constexpr int kLoraExpandPanels = 3;
constexpr int kLoraExpandStages = 2;
constexpr int kLoraGradientPanels = 2;
constexpr int kLoraGradientStages = 3;

// Where a block's rows lie.
struct alignas(16) LoraPlace {
  int expert;  // -1 past the last block.
  int first_padded;
  int first_real;
  int first_block;
  int padded;
  int real;
};

// The shared memory of the narrow kernels. The odd pitches spread a wave over the banks.
struct LoraRowsShared {
  LoraPlace place;
  bf16 thin[kLoraBlockRows][kLoraMostRank + kTileDepth];
  float sums[kLoraRowWaves][kTile][kTileDepth + 1];
};

struct LoraGradientShared {
  LoraPlace place;
  float sums[kLoraGradientWaves][kLoraStrip][kTileDepth + 1];
};

}  // namespace fmoe

#endif
