#include "reference/quantize.hpp"

#include <span>

#include "reference/formats.hpp"

namespace fmoe::reference {
namespace {

using Block = std::span<Interval>;

// Enough for a reciprocal and a product in fp32, exact or approximate.
constexpr double kDivisionError = 0x1p-21;

Interval relaxed(Interval value, double relative) { return value.widened(value.magnitude() * relative); }

// For a function that never falls.
Interval mapped(Interval value, double (*function)(double)) {
  return {function(value.low), function(value.high)};
}

Interval largest_magnitude(Block block, double floor) {
  Interval largest{floor, floor};
  for (const Interval value : block) {
    largest = {std::max({largest.low, value.low, -value.high}), std::max(largest.high, value.magnitude())};
  }
  return largest;
}

Interval ratio(Interval value, Interval scale, double limit, double error) {
  if (scale.low == 0) return {-limit, limit};
  return relaxed(value * Interval{1 / scale.high, 1 / scale.low}, error).clamped(-limit, limit);
}

double power_of_two_scale(double largest) {
  int exponent = 0;
  const float mantissa = std::frexp(static_cast<float>(largest) * (1.0F / 448), &exponent);
  return std::ldexp(1.0, mantissa == 0.5F ? exponent - 1 : exponent);
}

void fp8_power_of_two(Block block) {
  const Interval scales = mapped(largest_magnitude(block, 1e-4), power_of_two_scale);
  for (Interval& value : block) {
    const auto under = [&](double scale) {
      return mapped(value * Interval::around(1 / scale), round_to_e4m3) * Interval::around(scale);
    };
    Interval hull = under(scales.low);
    for (int exponent = std::ilogb(scales.high); exponent > std::ilogb(scales.low); --exponent) {
      const Interval other = under(std::ldexp(1.0, exponent));
      hull = {std::min(hull.low, other.low), std::max(hull.high, other.high)};
    }
    value = hull;
  }
}

// When the scale is uncertain, so are code and scale apart; their product still lies within `error`.
Interval dequantized(Interval value, Interval code, Interval scale, double error) {
  const Interval near = value.widened(error * 1.02);
  return relaxed((code * scale).clamped(near.low, near.high), kDivisionError);
}

void fp8(Block block) {
  // Triton reaches FP8 by way of fp16 before Hopper.
  constexpr double kDoubleRounding = 0x1p-10;
  const Interval scale = largest_magnitude(block, 1e-10) * Interval::around(1.0 / 448);
  for (Interval& value : block) {
    const Interval code = mapped(ratio(value, scale, 448, kDoubleRounding), round_to_e4m3);
    value = dequantized(value, code, scale, std::max(value.magnitude() / 16, scale.high / 1024));
  }
}

Interval int8_scale(Block block) { return largest_magnitude(block, 0) * Interval::around(1.0 / 127); }
Interval int8_code(Interval value, Interval scale) {
  return mapped(ratio(value, scale, 127, kDivisionError), std::round);
}

void int8(Block block) {
  const Interval scale = int8_scale(block);
  for (Interval& value : block) value = dequantized(value, int8_code(value, scale), scale, scale.high / 2);
}

// Returns what is left over.
Interval q8_1(Block block) {
  const Interval scale = int8_scale(block);
  const Interval stored_scale = mapped(relaxed(scale, kDivisionError), round_to_fp16);
  Interval sum;
  Interval codes;
  double magnitude = 0;
  for (Interval& value : block) {
    const Interval code = int8_code(value, scale);
    sum = sum + value;
    codes = codes + code;
    magnitude += value.magnitude();
    value = code * stored_scale;
  }
  // The sum rounds, and so do the two large terms that cancel.
  const double fp32_error = magnitude * 0x1p-21;
  const Interval stored_sum = mapped(sum.widened(fp32_error), round_to_fp16);
  return (codes * stored_scale + stored_sum * Interval::around(-1)).widened(2 * fp32_error);
}

}  // namespace

std::vector<Interval> quantize(Quantizer quantizer, std::vector<Interval> values) {
  const auto for_blocks = [&](size_t size, auto change) {
    for (size_t first = 0; first < values.size(); first += size) change(Block(values).subspan(first, size));
  };
  std::vector<Interval> left_over;
  switch (quantizer) {
    case Quantizer::none:
      break;
    case Quantizer::fp8_power_of_two:
      for_blocks(128, fp8_power_of_two);
      break;
    case Quantizer::fp8:
      for_blocks(128, fp8);
      break;
    case Quantizer::int8_32:
      for_blocks(32, int8);
      break;
    case Quantizer::int8_16:
      for_blocks(16, int8);
      break;
    case Quantizer::q8_1:
      for_blocks(32, [&](Block block) { left_over.push_back(q8_1(block)); });
      break;
  }
  values.insert(values.end(), left_over.begin(), left_over.end());
  return values;
}

}  // namespace fmoe::reference
