#ifndef FMOE_PAIRS_IN_FP32_CUH
#define FMOE_PAIRS_IN_FP32_CUH

namespace fmoe::device {

// a * b + c on two bf16 values at once, where no instruction does that.
// Callers need no rounding: their results are exact in bf16.
FMOE_DEVICE u32 fma_pairs(u32 a, u32 b, u32 c) {
  const auto upper = [](u32 x, u32 y, u32 z) {
    constexpr u32 kUpper = 0xFFFF0000;
    return bits_of(float_from_bits(x & kUpper) * float_from_bits(y & kUpper) + float_from_bits(z & kUpper)) &
           kUpper;
  };
  return upper(a, b, c) | upper(a << 16, b << 16, c << 16) >> 16;
}

FMOE_DEVICE u32 low_halves(u32 first, u32 second) { return (first & 0xFFFF) | second << 16; }
FMOE_DEVICE u32 high_halves(u32 first, u32 second) { return first >> 16 | (second & 0xFFFF0000); }

FMOE_DEVICE u32 select_bits(u32 mask, u32 where_set, u32 where_clear) {
  return (where_set & mask) | (where_clear & ~mask);
}

FMOE_DEVICE bf16 narrow(float value);

FMOE_DEVICE u32 narrow_pair(float low, float high) { return narrow(low) | u32{narrow(high)} << 16; }

}  // namespace fmoe::device

#endif
