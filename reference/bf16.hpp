#pragma once

#include <bit>
#include <cstdint>

namespace fmoe::reference {

inline float decode_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to eight significant bits, ties to even, straight from double. Values stay in the normal range.
inline double round_to_bf16(double value) {
  constexpr uint64_t kUnit = uint64_t{1} << 45;
  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t dropped = bits % kUnit;
  const uint64_t kept = bits - dropped;
  const bool away = dropped + kept / kUnit % 2 > kUnit / 2;
  return std::bit_cast<double>(kept + static_cast<uint64_t>(away) * kUnit);
}

inline uint16_t encode_bf16(double value) {
  return static_cast<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(round_to_bf16(value))) >> 16);
}

}  // namespace fmoe::reference
