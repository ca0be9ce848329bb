#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/cpu/row_inputs.hpp"
#include "kernels/cpu/rows.hpp"

namespace fmoe {
namespace {

uint16_t word_at(const uint8_t* bytes) {
  uint16_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

float exponent_only(uint32_t code) { return std::bit_cast<float>(code << 23); }

std::array<float, 256> e4m3_table(bool fnuz) {
  std::array<float, 256> table{};
  for (unsigned code = 0; code < table.size(); ++code) {
    table[code] = float_from_fp16((code & 0x80) << 8 | (code & 0x7F) << 7) * (fnuz ? 128.0F : 256.0F);
  }
  return table;
}

// Sums weight(i) * values[i] in blocks, each times scale(its first column).
template <typename Weight, typename Scale>
float blockwise(const RowJob& job, int64_t from, int64_t block, Weight weight, Scale scale) {
  float total = 0;
  for (int64_t first = from; first < job.shape.depth; first += block) {
    // In fours, since each addition to the sum waits for the last.
    const auto term = [&](int64_t i) { return weight(i) * job.input.values[i]; };
    float sum = 0;
    int64_t i = first;
    for (; i + 4 <= first + block; i += 4) sum += (term(i) + term(i + 1)) + (term(i + 2) + term(i + 3));
    for (; i < first + block; ++i) sum += term(i);
    total += sum * scale(first);
  }
  return total;
}

float sum_from(const RowJob& job, int64_t row, int64_t from) {
  const int64_t rows = job.shape.rows;
  const int64_t depth = job.shape.depth;
  const int64_t start = row * depth;
  const uint8_t* data = job.matrix.data;
  const uint8_t* scales = job.matrix.scales;
  const float* e2m1 = e2m1_values();
  const float* e4m3 = e4m3_values(job.shape.fnuz);
  const auto fp4 = [&](int64_t i) { return e2m1[data[(start + i) >> 1] >> (i & 1) * 4 & 15]; };
  const auto q4_block = [&](int64_t i) { return data + ((start + i) >> 5) * kQ4BlockBytes; };
  switch (job.shape.format) {
    case RowFormat::bf16:
      return blockwise(
          job, from, depth - from, [&](int64_t i) { return widen_bf16(word_at(data + 2 * (start + i))); },
          [](int64_t) { return 1.0F; });
    case RowFormat::mxfp4:
      return blockwise(
          job, from, 32, [&](int64_t i) { return e2m1[data[(i >> 1) * rows + row] >> (i & 1) * 4 & 15]; },
          [&](int64_t i) { return exponent_only(scales[i / 32 * rows + row]); });
    case RowFormat::ds_fp4:
      return blockwise(job, from, 32, fp4,
                       [&](int64_t i) { return exponent_only(scales[(start + i) / 32]); });
    case RowFormat::nvfp4:
      return blockwise(job, from, 16, fp4, [&](int64_t i) { return e4m3[scales[(start + i) / 16]]; });
    case RowFormat::q4_0:
      return blockwise(
          job, from, 32,
          [&](int64_t i) { return static_cast<float>((q4_block(i)[2 + (i & 15)] >> (i & 16) / 4 & 15) - 8); },
          [&](int64_t i) { return float_from_fp16(word_at(q4_block(i))) * job.input.scales[i / 8]; });
    case RowFormat::fp8_block:
      return blockwise(
          job, from, 128, [&](int64_t i) { return e4m3[data[start + i]]; },
          [&](int64_t i) { return widen_bf16(word_at(scales + 2 * (row / 128 * (depth / 128) + i / 128))); });
  }
  return NAN;
}

}  // namespace

float float_from_fp16(uint16_t bits) {
  const uint32_t exponent = bits >> 10 & 31;
  const uint32_t mantissa = bits & 0x3FF;
  const float size =
      exponent == 0 ? static_cast<float>(mantissa) * 0x1p-24F
                    : std::bit_cast<float>((exponent == 31 ? 255 : exponent + 112) << 23 | mantissa << 13);
  return (bits & 0x8000) != 0 ? -size : size;
}

const float* e2m1_values() {
  static constexpr std::array<float, 16> kValues = {0,     0.5F,  1,  1.5F,  2,  3,  4,  6,
                                                    -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
  return kValues.data();
}

const float* e4m3_values(bool fnuz) {
  static const std::array tables = {e4m3_table(false), e4m3_table(true)};
  return tables[fnuz ? 1 : 0].data();
}

float row_tail(const RowJob& job, int64_t row, int64_t from) {
  return job.fault == KernelFault::simd_drops_tail ? 0 : sum_from(job, row, from);
}

void multiply_rows_scalar(const RowJob& job) {
  for (int64_t row = job.first; row < job.end; ++row) job.sums[row] = sum_from(job, row, 0);
}

}  // namespace fmoe
