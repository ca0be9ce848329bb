#include "core/wide_loops.hpp"
#include "formats/draw.hpp"
#include "formats/family.hpp"

namespace fmoe {
namespace {

FMOE_WIDE_LOOPS void fill_bell(NumberCode code, uint16_t* row, int64_t depth, float scale,
                               const Random random) {
  if (code == NumberCode::bf16) {
#pragma omp simd
    for (int64_t i = 0; i < depth; ++i) row[i] = cut_to_bf16(random.after(i).bell() * scale);
    return;
  }
#pragma omp simd
  for (int64_t i = 0; i < depth; ++i) row[i] = cut_to_fp16(random.after(i).bell() * scale);
}

void draw_halves(const MatrixShape& shape, const WeightDraw& draw, ArrayBytes arrays) {
  const NumberCode code = shape.format->codes().code;
  const std::span<uint8_t> bytes = arrays.front();
  if (draw.dense) {
    for (int64_t row = 0; row < shape.rows; ++row) {
      fill_bell(code, reinterpret_cast<uint16_t*>(bytes.data()) + row * shape.depth, shape.depth,
                draw.typical, Random(Random(draw.seed + draw.expert * shape.rows + row).next()));
    }
    return;
  }
  Random random = random_of_expert(draw.seed, draw.expert);
  std::ranges::fill(bytes, 0);
  pick_selectors(shape, random, [&](int64_t row, int64_t input, uint8_t) {
    write_number(code, bytes.data(), row * shape.depth + input, random.bell() * draw.typical);
  });
}

FMOE_WIDE_LOOPS void decode_bf16_row(const MatrixShape& shape, const Matrix& expert, int64_t row,
                                     std::span<double> values) {
  const int64_t depth = shape.depth;
  const uint16_t* halves = reinterpret_cast<const uint16_t*>(expert.data) + row * depth;
  double* out = values.data();
#pragma omp simd
  for (int64_t i = 0; i < depth; ++i) out[i] = std::bit_cast<float>(uint32_t{halves[i]} << 16);
}

void decode_fp16_row(const MatrixShape& shape, const Matrix& expert, int64_t row, std::span<double> values) {
  static const std::vector<float> table = [] {
    std::vector<float> all(1 << 16);
    for (unsigned bits = 0; bits < all.size(); ++bits) all[bits] = static_cast<float>(decode_fp16(bits));
    return all;
  }();
  const uint16_t* halves = reinterpret_cast<const uint16_t*>(expert.data) + row * shape.depth;
  for (int64_t i = 0; i < shape.depth; ++i) values[i] = table[halves[i]];
}

}  // namespace

std::vector<FormatFamily> unquantised_families() {
  return {
      {"bf16",
       "Unquantised bfloat16",
       {},
       [](const FormatOptions&) -> FormatDescriptor {
         return {.arrays = {{ArrayRole::codes, "weight", DType::bfloat16}},
                 .same_values_as = "bf16",
                 .draw = draw_halves,
                 .decode_row = decode_bf16_row};
       }},
      {"fp16",
       "Unquantised float16",
       {},
       [](const FormatOptions&) -> FormatDescriptor {
         return {.arrays = {{ArrayRole::codes, "weight", DType::float16}},
                 .draw = draw_halves,
                 .decode_row = decode_fp16_row};
       }},
  };
}

}  // namespace fmoe
