#pragma once

#include <span>
#include <vector>

#include "spec/layer.hpp"

namespace fmoe::reference {

struct WeightedRoute {
  int expert = 0;  // A row of the gate, so from E up an identity or shared expert.
  double weight = 0;
};

// What a router reads besides the logits. What the model does not have is empty.
struct RouterTables {
  std::span<const double> selection_bias;
  std::span<const double> expert_scales;
  std::span<const double> weight_scale;
  std::span<const double> token_row;  // This token's row of the token table.
};

// One token's routes in float64, from the gate's product plus its bias: the k chosen, best first and ties to
// the lower id, and then any shared routes.
std::vector<WeightedRoute> route_token(const LayerRouter& router, std::span<const double> logits,
                                       const RouterTables& tables = {});

}  // namespace fmoe::reference
