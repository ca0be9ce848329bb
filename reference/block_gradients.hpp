#pragma once

// A block's gradients for a few tokens, and how far right arithmetic can stray from them. docs/training.md
// derives the variances.

#include <compare>
#include <functional>
#include <map>

#include "reference/block_bounds.hpp"
#include "reference/uncertain.hpp"

namespace fmoe::reference {

enum class LinearRole { gate, up, down, router, shared_gate, latent_in, latent_out };
FMOE_NAMES(LinearRole, "gate", "up", "down", "router", "shared_gate", "latent_in", "latent_out")

// One of the block's matrices.
struct LinearId {
  LinearRole role = LinearRole::router;
  int expert = kSharedExpert;  // Also for those that are no expert's.

  auto operator<=>(const LinearId&) const = default;
};

// It is called from several threads, once for each matrix.
using LinearReader = std::function<Linear(LinearId)>;

struct TrainingToken {
  std::span<const float> x;
  std::span<const float> dy;  // The gradient of the block's output.
};

// One token adds the outer product of these two to a matrix's gradient, and the first alone to its bias's.
struct GradientTerm {
  size_t token = 0;
  Uncertain output_gradient;
  Uncertain input;
};

struct TokenGradients {
  Uncertain input;
  // For each row of the gate, the route's weight times its gradient. Engines differ in which scales a weight
  // includes, and this product does not depend on that.
  Uncertain routes;
  std::vector<float> input_by_routed_experts;
  std::vector<float> input_by_lightest_route;
  Uncertain logits;  // A loss that balances the experts starts from these.
};

struct BlockGradients {
  std::vector<TokenGradients> tokens;
  std::map<LinearId, std::vector<GradientTerm>> terms;
};

// Of a route's weight: its score, the sum of the scores, their ratio, and its product with the routed scale.
constexpr double kRouteWeightRoundings = 4;

// For a layer that has no norm, learnt scale or shared route. The choice of experts is held fixed.
BlockGradients bound_gradients(const MoeLayer& layer, std::span<const TrainingToken> tokens,
                               std::span<const double> selection_bias, const LinearReader& read,
                               size_t threads);

}  // namespace fmoe::reference
