#pragma once

#include <bit>
#include <cmath>
#include <vector>

#include "kernels/cpu/rows.hpp"

namespace fmoe {

inline float widen_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t narrow_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FFF : static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// One input vector of a projection: quantised as its format asks, and laid out for the row kernels.
class PreparedInput {
 public:
  PreparedInput(RowFormat format, size_t depth);

  // Write the bf16 values here, then call prepare() for ranges that start at multiples of 128.
  uint16_t* halves() { return m_halves.data(); }
  void prepare(size_t first, size_t end);
  RowInput view() const;

 private:
  void round_trip_fp8(size_t first);
  void quantize_int8(size_t first);
  void order_by_nibble(size_t first, size_t end);

  RowFormat m_format;
  std::vector<uint16_t> m_halves;
  std::vector<float> m_values;
  std::vector<float> m_by_nibble;
  std::vector<uint16_t> m_half_by_nibble;
  std::vector<int8_t> m_codes;
  std::vector<float> m_scales;
  std::vector<int32_t> m_offsets;
};

}  // namespace fmoe
