#pragma once

// Inputs for the expert layer. Dense data has the loosest bounds, so the other kinds each make part of the
// arithmetic exact, and leave the rest in plain view.

#include "suites/case.hpp"

namespace fmoe {

enum class ExpertsData {
  dense,
  gate_up,  // `down` picks one activation for each output.
  down,     // The activations are exact in bf16, and one route of each token has all the weight.
  exact,    // Every route is exact in bf16, so the output is fixed to the bit.
};
FMOE_NAMES(ExpertsData, "dense", "gate_up", "down", "exact")

enum class Routing {
  uniform,
  skewed,
  same,      // Every token takes the same experts, the last among them; the others are empty.
  repeated,  // A token may take one expert several times.
  dropped,   // A third of the ids are -1, and all of the second token's.
  invalid,   // The same, with ids on either side of the experts. Only for the CPU.
};
FMOE_NAMES(Routing, "uniform", "skewed", "same", "repeated", "dropped", "invalid")

constexpr bool drops_routes(Routing routing) {
  return routing == Routing::dropped || routing == Routing::invalid;
}

// Tokens are tiny, ordinary, large or zero. Only `distinct` of them differ, which bounds a reference's cost.
Buffer draw_tokens(const ExpertsShape& shape, ExpertsData data, int distinct, uint64_t seed);
// The arrays that the format has, in its descriptor's order. `spread` is as for draw_experts.
Tensors draw_gate_up(const ExpertsShape& shape, ExpertsData data, uint64_t seed);
Tensors draw_down(const ExpertsShape& shape, ExpertsData data, uint64_t seed, int spread = 0);
// The arrays of gate_up, and then of down.
Tensors draw_dense_layer(const ExpertsShape& shape);
Buffer draw_route_weights(const ExpertsShape& shape, ExpertsData data, uint64_t seed);
Buffer draw_routes(const ExpertsShape& shape, Routing routing, uint64_t seed);

}  // namespace fmoe
