#include "formats/q4_0.hpp"

#include "formats/draw.hpp"

namespace fmoe {
namespace {

constexpr int kQ4Block = 32;
constexpr int kQ4ScaleBytes = 2;
constexpr float kTypicalQ4Code = 4.6F;

int64_t q4_block_offset(const MatrixShape& shape, int64_t row, int64_t block) {
  return (row * shape.depth / kQ4Block + block) * kQ4BlockBytes;
}

}  // namespace

void draw_q4_0(const MatrixShape& shape, const WeightDraw& draw, ArrayBytes arrays) {
  const std::span<uint8_t> blocks = arrays.front();
  Random random = random_of_expert(draw.seed, draw.expert);
  if (draw.dense) {
    random.fill(blocks);
  } else {
    std::ranges::fill(blocks, 0x88);
    pick_selectors(shape, random, [&](int64_t row, int64_t input, uint8_t code) {
      write_nibble(&blocks[q4_block_offset(shape, row, input / kQ4Block) + kQ4ScaleBytes],
                   input % 16 * 2 + input % kQ4Block / 16, code);
    });
  }
  // Codes run from -8 to 7, so it is the scales that make both signs as likely.
  for (size_t at = 0; at < blocks.size(); at += kQ4BlockBytes) {
    const float sign = random.sign();
    write_number(NumberCode::fp16, &blocks[at], 0, sign * near(draw.typical / kTypicalQ4Code, random));
  }
}

void decode_q4_0(const MatrixShape& shape, const Matrix& expert, int64_t row, std::span<double> values) {
  for (int64_t block = 0; block < shape.depth / kQ4Block; ++block) {
    const double scale = q4_block_scale(shape, expert, row, block);
    const uint8_t* bytes = expert.data + q4_block_offset(shape, row, block) + kQ4ScaleBytes;
    for (int j = 0; j < 16; ++j) {
      values[block * kQ4Block + j] = (bytes[j] % 16 - 8) * scale;
      values[block * kQ4Block + j + 16] = ((bytes[j] >> 4) - 8) * scale;
    }
  }
}

double q4_block_scale(const MatrixShape& shape, const Matrix& expert, int64_t row, int64_t block) {
  return read_number(NumberCode::fp16, expert.data + q4_block_offset(shape, row, block), 0);
}

}  // namespace fmoe
