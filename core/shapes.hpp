#pragma once

// What each operation is asked to do. docs/contracts.md defines the results.

#include <cstdint>

namespace fmoe {

template <typename T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

struct AlignShape {
  int tokens = 0;
  int top_k = 0;
  int experts = 0;
  int block = 0;

  int routes() const { return tokens * top_k; }
  // One more than the experts: id E is kept, in the last bin.
  int bins() const { return experts + 1; }
  int capacity() const { return routes() < bins() ? routes() * block : routes() + bins() * (block - 1); }
  int block_capacity() const { return ceil_div(capacity(), block); }
};

enum class RouterKind {
  softmax,
  gpt_oss,
  gemma4,
  grouped_sigmoid,
  grouped_max,
  deepseek_v4,
  deepseek_v4_hash
};

struct RouterShape {
  RouterKind kind = RouterKind::softmax;
  int tokens = 0;
  int top_k = 0;
  int experts = 0;
  bool renormalize = true;
  int groups = 1;
  int top_groups = 1;
  float scale = 1;
  int vocabulary = 0;   // Rows of the hash router's table.
  bool padded = false;  // A device scalar gives the number of real rows.
};

enum class Activation { silu, gelu, gelu_tanh, swigluoai, gpt_oss_swiglu, silu_clamp, silu_then_clamp };

struct ExpertsShape {
  int tokens = 0;
  int top_k = 0;
  int experts = 0;
  int hidden = 0;
  int intermediate = 0;
  Activation activation = Activation::silu;
  float alpha = 1.702F;  // swigluoai and gpt_oss_swiglu only.
  float limit = 7;       // Clamped activations only.
  bool weight_on_input = false;

  int routes() const { return tokens * top_k; }
  bool interleaved() const { return activation == Activation::gpt_oss_swiglu; }
  int64_t down_elements() const { return int64_t{experts} * hidden * intermediate; }
};

}  // namespace fmoe
