#include "reference/formats.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace fmoe::reference {
namespace {

double round_to_minifloat(double value, int mantissa_bits, int least_exponent) {
  if (value == 0) return value;
  const double step = std::ldexp(1.0, std::max(std::ilogb(value), least_exponent) - mantissa_bits);
  return std::nearbyint(value / step) * step;
}

}  // namespace

double round_to_e4m3(double value) { return round_to_minifloat(std::clamp(value, -448.0, 448.0), 3, -6); }

double round_to_fp16(double value) {
  const double rounded = round_to_minifloat(value, 10, -14);
  return std::abs(rounded) > 65504 ? rounded * std::numeric_limits<double>::infinity() : rounded;
}

}  // namespace fmoe::reference
