#pragma once

#include <bit>
#include <cmath>
#include <vector>

#include <boost/align/aligned_allocator.hpp>

#include "kernels/cpu/rows.hpp"

namespace fmoe {

// A vector load that straddles two cache lines costs two.
template <typename T>
using AlignedVector = std::vector<T, boost::alignment::aligned_allocator<T, 64>>;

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
  AlignedVector<uint16_t> m_halves;
  AlignedVector<float> m_values;
  AlignedVector<float> m_by_nibble;
  AlignedVector<int8_t> m_codes;
  AlignedVector<float> m_scales;
  AlignedVector<int32_t> m_offsets;
};

}  // namespace fmoe
