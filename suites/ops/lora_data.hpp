#pragma once

// Inputs for `grouped_lora`.

#include "spec/lora_shape.hpp"
#include "suites/case.hpp"

namespace fmoe {

enum class LoraData {
  dense,  // Rows of one size, so each counts in the weights' gradients.
  mixed,  // Zero, tiny and large rows among ordinary ones.
  exact,  // Small integers, whose sums are exact in any order.
};
FMOE_NAMES(LoraData, "dense", "mixed", "exact")

enum class Splits {
  even,     // As equal as can be.
  uniform,  // Each row goes to any expert.
  skewed,   // A few experts get most rows.
  gaps,     // Every other expert has none.
  one,      // One expert has all.
};
FMOE_NAMES(Splits, "even", "uniform", "skewed", "gaps", "one")

// The real rows of each expert.
std::vector<int32_t> draw_splits(int experts, int tokens, Splits pattern, uint64_t seed);

// x, a, b and dy. Padding rows hold values like any other, and must have no effect.
Tensors draw_lora_inputs(const LoraShape& shape, LoraData data, uint64_t seed);

}  // namespace fmoe
