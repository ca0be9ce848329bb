#include "kernels/activation.hpp"

#include <limits>

namespace fmoe {

ActivationArguments activation_arguments(const ExpertsShape& shape) {
  constexpr float kNoLimit = std::numeric_limits<float>::infinity();
  ActivationArguments f{Gate::sigmoid, 1, kNoLimit, kNoLimit, kNoLimit, 0};
  switch (shape.activation) {
    case Activation::silu:
      break;
    case Activation::gelu:
      f.gate = Gate::erf;
      break;
    case Activation::gelu_tanh:
      f.gate = Gate::tanh;
      break;
    case Activation::swigluoai:
    case Activation::gpt_oss_swiglu:
      f.slope = shape.alpha;
      f.up_offset = 1;
      [[fallthrough]];
    case Activation::silu_clamp:
      f.gate_limit = f.up_limit = shape.limit;
      break;
    case Activation::silu_then_clamp:
      f.product_limit = f.up_limit = shape.limit;
      break;
  }
  return f;
}

}  // namespace fmoe
