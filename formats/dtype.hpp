#pragma once

#include "core/names.hpp"

namespace fmoe {

// The type of a tensor's elements, by torch's name for it.
enum class DType { int32, float32, bfloat16, float16, uint8, int8, int64, float8_e4m3fn, float8_e8m0fnu };
FMOE_NAMES(DType, "int32", "float32", "bfloat16", "float16", "uint8", "int8", "int64", "float8_e4m3fn",
           "float8_e8m0fnu")

constexpr int bytes_of(DType dtype) {
  if (dtype == DType::int64) return 8;
  if (dtype == DType::int32 || dtype == DType::float32) return 4;
  return dtype == DType::bfloat16 || dtype == DType::float16 ? 2 : 1;
}

}  // namespace fmoe
