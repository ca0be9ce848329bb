#pragma once

// What each operation is asked to do. docs/contracts.md defines the results.

#include <cstdint>

#include "core/integers.hpp"
#include "formats/format.hpp"

namespace fmoe {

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
FMOE_NAMES(RouterKind, "softmax", "gpt_oss", "gemma4", "grouped_sigmoid", "grouped_max", "deepseek_v4",
           "deepseek_v4_hash")

// Whether the weights come from a softmax, which a shift of all the logits leaves alone.
constexpr bool is_softmax(RouterKind kind) {
  return kind == RouterKind::softmax || kind == RouterKind::gpt_oss || kind == RouterKind::gemma4;
}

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

  bool operator==(const RouterShape&) const = default;
};

enum class Activation { silu, gelu, gelu_tanh, swigluoai, gpt_oss_swiglu, silu_clamp, silu_then_clamp };
FMOE_NAMES(Activation, "silu", "gelu", "gelu_tanh", "swigluoai", "gpt_oss_swiglu", "silu_clamp",
           "silu_then_clamp")

// Whether it takes a limit.
constexpr bool is_clamped(Activation activation) {
  using enum Activation;
  return activation == swigluoai || activation == gpt_oss_swiglu || activation == silu_clamp ||
         activation == silu_then_clamp;
}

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
  Format format = Format::bf16;
  bool drops_routes = false;  // Some ids may be -1, and those routes add nothing.
  bool fnuz = false;          // fp8_block only: the encoding of gfx942.

  int routes() const { return tokens * top_k; }
  bool interleaved() const { return activation == Activation::gpt_oss_swiglu; }
  MatrixShape gate_up() const { return {format, fnuz, int64_t{2} * intermediate, hidden}; }
  MatrixShape down() const { return {format, fnuz, hidden, intermediate}; }
  int64_t expert_bytes() const { return gate_up().bytes() + down().bytes(); }

  bool operator==(const ExpertsShape&) const = default;
};

// The tensors of one expert layer, each 16-byte aligned.
struct ExpertsBuffers {
  const uint16_t* x = nullptr;
  Matrix gate_up;
  Matrix down;
  const float* weights = nullptr;
  const int32_t* ids = nullptr;
  uint16_t* y = nullptr;
};

}  // namespace fmoe
