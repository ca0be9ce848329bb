#pragma once

// ggml keeps a block's scales among its codes, and scatters the bits of both over the block's bytes. A
// layout says where each bit is, and one decoder and one generator follow it.

#include "formats/format.hpp"

namespace fmoe {

// `count` successive numbers that each have some bits at the same place in successive bytes.
struct BitRun {
  int first;  // The first number's index in the block.
  int count;
  int byte;
  int shift;
  int bits;
  int place;  // Of those bits in the number.
};
using BitRuns = std::vector<BitRun>;

// `count` numbers of `bits` each, from `byte` on. They fill the lowest bits of `run` bytes, then the next
// bits of the same bytes, and move on when those bytes are full.
BitRuns bit_plane(int count, int byte, int bits, int run, int place = 0);

constexpr int kMostBlockWeights = 256;

// weight = scale * group_scale * code - min_scale * group_min + base, of those that the layout has.
struct GgmlLayout {
  int weights = 32;
  int bytes = 0;
  int scale_at = 0;
  NumberCode scale_code = NumberCode::fp16;
  BitRuns codes;
  std::vector<float> code_values;
  int group = 32;  // Weights that share a group's scale and minimum.
  BitRuns group_scales;
  std::vector<float> group_scale_values = {1};
  int min_scale_at = 0;  // An fp16, where there are minima.
  BitRuns group_mins;
  int base_at = 0;  // An fp16, unless this is zero.
};

void draw_ggml_blocks(const GgmlLayout& layout, const MatrixShape& shape, const WeightDraw& draw,
                      std::span<uint8_t> blocks);
void decode_ggml_blocks(const GgmlLayout& layout, const uint8_t* blocks, std::span<double> values);

}  // namespace fmoe
