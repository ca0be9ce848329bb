#ifndef FMOE_QUANTIZE_CUH
#define FMOE_QUANTIZE_CUH

// Activation quantisation. FP8 makes its round trip and comes back as bf16. Int8 codes are stored as bf16
// too, which holds them exactly and suits the matrix units; their scales go beside them.

#include "weight_formats.cuh"

namespace fmoe::device {

template <InputCodes Codes>
FMOE_DEVICE float input_scale(float largest, bool floors = false) {
  if (Codes == InputCodes::int8) return largest / 127.0F;
  const u32 bits = bits_of(larger(largest, 1e-4F) * (1.0F / 448));
  return float_from_bits((bits + (floors ? 0 : 0x7FFFFF)) & 0x7F800000);
}

// FP8's scale is a power of two, so negating its exponent spares a division.
FMOE_DEVICE float inverse_of_power(float power) { return float_from_bits(0x7F000000 - bits_of(power)); }

// Adding this rounds a small float to a whole number, and leaves that number in the sum's lowest bits.
constexpr float kWholeShift = 0x1.8p23F;

// A value's int8 code, plus kWholeShift. The factor is a shade over 127, so that a tie goes away from zero.
FMOE_DEVICE float shifted_int8(float value, float largest, bool truncates) {
  const float boost = largest < 0x1p-64F ? 0x1p64F : 1.0F;  // Keeps the reciprocal finite.
  const float inverse = largest == 0 ? 0 : 127.00002F * reciprocal(largest * boost);
  float code = value * boost * inverse;
  if (truncates) code -= code < 0 ? -0.5F : 0.5F;
  return code + kWholeShift;
}

// `largest` and `scale` are of the value's block. A NaN stays one. Neither kind of result has more bits than
// bf16, so neither is rounded again.
template <InputCodes Codes>
FMOE_DEVICE bf16 quantized(float value, float largest, float scale, bool truncates = false) {
  if (Codes == InputCodes::int8) return bits_of(shifted_int8(value, largest, truncates) - kWholeShift) >> 16;
  const float size = float_from_bits(bits_of(value) & 0x7FFFFFFF) * inverse_of_power(scale);
  if (size != size) return 0x7FFF;
  // Adding 2^20 times the binade leaves three bits after the leading one, rounded to even.
  const float clamped = smaller(size, 448.0F);
  const float shift = float_from_bits(bits_of(larger(clamped, 0x1p-6F)) & 0x7F800000) * 0x1p20F;
  return (bits_of(value) >> 16 & 0x8000) | bits_of((clamped + shift - shift) * scale) >> 16;
}

template <InputCodes Codes>
constexpr int kInputBlock = Codes == InputCodes::int8 ? 32 : 128;

// A thread for each block.
template <InputCodes Codes>
FMOE_DEVICE void portable_quantize(const QuantizeArguments& a) {
  const i64 first = global_index() * kInputBlock<Codes>;
  if (first >= a.count) return;
  float largest = 0;
  for (i64 i = first; i < first + kInputBlock<Codes>; ++i)
    largest = larger(largest, widen(a.values[i] & 0x7FFF));
  const float scale = input_scale<Codes>(largest);
  for (i64 i = first; i < first + kInputBlock<Codes>; ++i)
    a.quantized[i] = quantized<Codes>(widen(a.values[i]), largest, scale);
  if (Codes == InputCodes::int8) a.scales[global_index()] = scale;
}

// Of the largest magnitude. Compared as bits, a NaN is the largest.
FMOE_DEVICE u32 largest_bits(const Pack& values) {
  u32 largest = 0;
  FMOE_UNROLL
  for (int i = 0; i < 8; ++i) largest = larger(largest, bits_of(element(values, i)) & 0x7FFFFFFF);
  return largest;
}

template <int Lanes>
FMOE_DEVICE float largest_of_lanes(u32 bits) {
  FMOE_UNROLL
  for (int step = 1; step < Lanes; step *= 2) bits = larger(bits, shuffle(bits, lane_index() ^ step));
  return float_from_bits(bits);
}

// A thread for each eight values.
template <InputCodes Codes>
FMOE_DEVICE void tuned_quantize(const QuantizeArguments& a) {
  constexpr int kLanes = kInputBlock<Codes> / 8;
  take_turn();
  const bool present = global_index() * 8 < a.count;
  const Pack values = present ? reinterpret_cast<const Pack*>(a.values)[global_index()] : Pack{};
  const float largest = largest_of_lanes<kLanes>(largest_bits(values));
  if (!present) return;
  const float scale = input_scale<Codes>(largest, planted(KernelFault::scale_ceiling_is_floor));
  Pack result = {};
  FMOE_UNROLL
  for (int i = 0; i < 8; ++i) {
    result.words[i / 2] |=
        u32{quantized<Codes>(element(values, i), largest, scale, planted(KernelFault::q4_truncates_inputs))}
        << (i % 2 * 16);
  }
  reinterpret_cast<Pack*>(a.quantized)[global_index()] = result;
  if (Codes == InputCodes::int8 && lane_index() % kLanes == 0) a.scales[global_index() / kLanes] = scale;
}

}  // namespace fmoe::device

#define FMOE_QUANTIZE_KERNELS(format, F)                                                                  \
  FMOE_KERNEL(format##_portable_quantize, 64, QuantizeArguments, a) { portable_quantize<F::kInputs>(a); } \
  FMOE_KERNEL(format##_tuned_quantize, 256, QuantizeArguments, a) { tuned_quantize<F::kInputs>(a); }

#endif
