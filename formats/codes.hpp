#pragma once

// The number types that weights and their scales are stored in. docs/formats.md gives their values.

#include <bit>
#include <cstdint>

#include "formats/dtype.hpp"

namespace fmoe {

enum class NumberCode { e2m1, uint4, uint8, int8, e4m3, e8m0, bf16, fp16, fp32, int32, int64 };

// The code of a tensor whose elements each hold one number.
NumberCode code_of(DType dtype);
int code_bits(NumberCode code);

double decode_e2m1(unsigned code);
double decode_e8m0(unsigned code);
double decode_e4m3(unsigned code, bool fnuz);
double decode_fp16(unsigned bits);

// The value of each code, for those of eight bits or fewer. Null for the others.
const double* code_table(NumberCode code, bool fnuz = false);

// Number `index` of an array. Of two 4-bit codes in a byte, the low one comes first.
double read_number(NumberCode code, const uint8_t* array, int64_t index);
// For codes of 16 bits or more. What does not fit is cut off.
void write_number(NumberCode code, uint8_t* array, int64_t index, float value);

inline unsigned read_nibble(const uint8_t* array, int64_t index) {
  return array[index >> 1] >> 4 * (index & 1) & 15;
}

inline void write_nibble(uint8_t* array, int64_t index, unsigned code) {
  const unsigned shift = 4 * (index & 1);
  array[index >> 1] = static_cast<uint8_t>((array[index >> 1] & ~(15U << shift)) | (code & 15) << shift);
}

// Both round toward zero. The value must not be above fp16's range.
inline uint16_t cut_to_bf16(float value) {
  return static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
}

inline uint16_t cut_to_fp16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  const float size = std::bit_cast<float>(magnitude);
  const uint32_t subnormal = static_cast<int32_t>((size < 0x1p-14F ? size : 0) * 0x1p24F);
  return static_cast<uint16_t>((bits >> 16 & 0x8000) |
                               (size < 0x1p-14F ? subnormal : (magnitude >> 13) - (112 << 10)));
}

}  // namespace fmoe
