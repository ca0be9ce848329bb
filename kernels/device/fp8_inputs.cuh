#ifndef FMOE_FP8_INPUTS_CUH
#define FMOE_FP8_INPUTS_CUH

// DS-FP4's quantiser in Hopper's own instructions, which are few enough to spare it a launch of its own.

#include "pipeline.cuh"
#include "quantize.cuh"

namespace fmoe::device {
namespace {

// Of a block that neighbouring lanes share. Each gives the largest_bits() of its part.
template <int Lanes>
FMOE_DEVICE float fp8_scale(u32 largest) {
  return input_scale<InputCodes::fp8>(largest_of_lanes<Lanes>(largest),
                                      planted(KernelFault::scale_ceiling_is_floor));
}

// Each value's code, times a power of two.
FMOE_DEVICE Pack fp8_codes(const Pack& values, float scale, float factor) {
  Pack codes;
  FMOE_UNROLL
  for (int i = 0; i < 4; ++i) {
    float low = element(values, 2 * i) * inverse_of_power(scale);
    float high = element(values, 2 * i + 1) * inverse_of_power(scale);
    round_to_fp8(low, high);
    codes.words[i] = high_halves(bits_of(low * factor), bits_of(high * factor));
  }
  return codes;
}

// Takes a block that four lanes share to FP8 and back.
FMOE_DEVICE void fp8_round_trip(Pack (&values)[4]) {
  u32 largest = 0;
  FMOE_UNROLL
  for (const Pack& pack : values) largest = larger(largest, largest_bits(pack));
  const float scale = fp8_scale<4>(largest);
  FMOE_UNROLL
  for (Pack& pack : values) pack = fp8_codes(pack, scale, scale);
}

}  // namespace
}  // namespace fmoe::device

#endif
