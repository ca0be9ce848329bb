#pragma once

// The distinct tokens that every batch of a layer's check is made of, and a gate that steers them.
//
// Each token has one column of the hidden state to itself, and the gate is zero outside those columns. So a
// logit is one exact product, whatever computes it, and no rounding can send a token to another expert.

#include <vector>

#include "reference/block_router.hpp"

namespace fmoe {

struct PoolToken {
  std::vector<float> x;  // Exact in bf16 and in fp16.
  bool survives_float_quantizers = false;
  std::vector<reference::WeightedRoute> routes;
  double shared_weight = 1;
};

struct TokenPool {
  std::vector<PoolToken> tokens;
  std::vector<float> gate;  // [logits, H]
  std::vector<float> gate_bias;
  std::vector<float> selection_bias;
  std::vector<float> shared_gate;  // [H]
  bool reaches_every_expert = false;
  // Where one scale serves a whole batch, the values that it must hold. Zero elsewhere.
  float largest_input = 0;
  float largest_activation = 0;
};

TokenPool draw_token_pool(const MoeLayer& layer, uint64_t seed);

}  // namespace fmoe
