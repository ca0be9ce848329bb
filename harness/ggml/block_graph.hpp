#pragma once

// An MoE block, with the operations that llama.cpp's build_moe_ffn uses and in its order. A back end fuses
// nodes only where they match a pattern, so another graph of the same arithmetic would test other kernels.

#include "harness/ggml/weights.hpp"

namespace fmoe::ggml {

struct BlockGraph {
  OwnedContext context;
  Graph* graph;
  Tensor* x;  // Both are fp32, [tokens, H].
  Tensor* y;
};

// Throws Undrivable if this ggml lacks an operation that the block needs.
BlockGraph build_block_graph(const Api& api, const GgmlBlock& block, const Weights& weights, int64_t tokens);

}  // namespace fmoe::ggml
