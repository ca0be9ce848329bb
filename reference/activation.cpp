#include "reference/activation.hpp"

#include <limits>
#include <numbers>

namespace fmoe::reference {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

// From here up every gate is exactly one, in fp32 and in double, however it is computed.
constexpr double kSaturated = 48;

// The factor that multiplies g. It rises from 0 to 1.
double gate_factor(const ExpertsShape& shape, double g) {
  switch (shape.activation) {
    case Activation::gelu:
      return (1 + std::erf(g / std::numbers::sqrt2)) / 2;
    case Activation::gelu_tanh:
      return (1 + std::tanh(0.7978845608028654 * (g + 0.044715 * g * g * g))) / 2;
    case Activation::swigluoai:
    case Activation::gpt_oss_swiglu:
      return 1 / (1 + std::exp(-g * shape.alpha));
    default:
      return 1 / (1 + std::exp(-g));
  }
}

}  // namespace

Interval activate(const ExpertsShape& shape, const Rounding& rounding, Interval g, Interval u) {
  const bool offsets_up = shape.activation == Activation::swigluoai || shape.interleaved();
  const bool clamps_gate = offsets_up || shape.activation == Activation::silu_clamp;
  const bool clamps_product = shape.activation == Activation::silu_then_clamp;
  if (clamps_gate) g = g.clamped(-kUnbounded, shape.limit);
  if (clamps_gate || clamps_product) u = u.clamped(-shape.limit, shape.limit);
  if (offsets_up) u = (u + Interval::around(1)).after_fp32(1);

  Interval gated = g;
  if (g.low < kSaturated) {
    // Absolute, because 1 + tanh and 1 + erf cancel for negative g.
    const bool coarse = rounding.approximate_tanh && shape.activation == Activation::gelu_tanh;
    const double error = coarse ? 0x1p-11 : 0x1p-20;
    gated = g * Interval{gate_factor(shape, g.low), gate_factor(shape, g.high)}.widened(error);
  }
  if (rounding.rounded_gate) gated = gated.maybe_bf16();
  if (clamps_product) gated = gated.clamped(-kUnbounded, shape.limit);
  return (gated * u).after_fp32(4);
}

}  // namespace fmoe::reference
