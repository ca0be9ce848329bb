#pragma once

// Arrays that several families have.

#include "formats/family.hpp"

namespace fmoe {

// Two to a byte.
inline FormatArray fp4_codes(const char* name, DType dtype = DType::uint8) {
  return {.role = ArrayRole::codes, .name = name, .dtype = dtype, .code = NumberCode::e2m1};
}

inline FormatArray fp8_codes() {
  return {.role = ArrayRole::codes, .name = "weight", .dtype = DType::float8_e4m3fn};
}

// One for each 32 inputs of a row, as OCP's microscaling formats have.
inline FormatArray mx_scales(const char* name, DType dtype = DType::uint8) {
  return {
      .role = ArrayRole::scales, .name = name, .dtype = dtype, .code = NumberCode::e8m0, .block = {1, 32}};
}

inline FormatArray nvfp4_scales(const char* name) {
  return {.role = ArrayRole::scales, .name = name, .dtype = DType::float8_e4m3fn, .block = {1, 16}};
}

inline FormatArray for_each_row(ArrayRole role, const char* name, DType dtype) {
  return {.role = role, .name = name, .dtype = dtype, .block = kEachRow, .rank = ArrayRank::vector};
}

inline FormatArray one_number(ArrayRole role, const char* name, DType dtype, ArrayRank rank) {
  return {.role = role, .name = name, .dtype = dtype, .block = kWholeProjection, .rank = rank};
}

inline FormatArray transposed(FormatArray array) {
  array.transposed = true;
  return array;
}

// compressed-tensors' layout for codes of one byte. Its scales have the model's type, and never fewer than
// one dimension.
inline FormatDescriptor compressed_bytes(DType codes, WeightBlock block, bool static_input) {
  FormatDescriptor format{
      .arrays = {{.role = ArrayRole::codes, .name = "weight", .dtype = codes},
                 {.role = ArrayRole::scales,
                  .name = "weight_scale",
                  .dtype = DType::bfloat16,
                  .block = block,
                  .rank = block == kWholeProjection ? ArrayRank::vector : ArrayRank::matrix}}};
  if (static_input)
    format.arrays.push_back(
        one_number(ArrayRole::input_scale, "input_scale", DType::bfloat16, ArrayRank::vector));
  return format;
}

}  // namespace fmoe
