#include "reference/block_activation.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace fmoe::reference {
namespace {

double soft_capped(double value, double cap) { return cap > 0 ? cap * std::tanh(value / cap) : value; }

double curve_value(const LayerActivation& activation, double g) {
  switch (activation.curve) {
    case Curve::gelu:
      return g * (1 + std::erf(g / std::numbers::sqrt2)) / 2;
    case Curve::gelu_tanh:
      return g * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (g + 0.044715 * g * g * g))) / 2;
    case Curve::relu2:
      return g * std::max(g, 0.0);
    case Curve::silu:
      break;
  }
  return soft_capped(g, activation.gate_cap) / (1 + std::exp(-activation.alpha * g));
}

}  // namespace

double activation_value(const LayerActivation& activation, double gate, double up) {
  if (!activation.gated) return curve_value(activation, up);
  const double limit = activation.limit > 0 ? activation.limit : HUGE_VAL;
  const double gated = activation.limits_after_curve ? std::min(curve_value(activation, gate), limit)
                                                     : curve_value(activation, std::min(gate, limit));
  return gated * (soft_capped(std::clamp(up, -limit, limit), activation.up_cap) + activation.up_offset);
}

}  // namespace fmoe::reference
