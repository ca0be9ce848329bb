#pragma once

#include "kernels/launcher.hpp"
#include "spec/shapes.hpp"

namespace fmoe {

// Inputs that the router's kind does not take are null.
struct RouterBuffers {
  const float* logits;
  const float* bias;
  const float* expert_scale;
  const int32_t* token_ids;
  const int32_t* table;
  const int32_t* real_tokens;
  float* weights;
  int32_t* ids;
};

using RouterPath = KernelPath<RouterShape, RouterBuffers>;

extern const RouterPath kRouterTuned;
extern const RouterPath kRouterPortable;

}  // namespace fmoe
