#pragma once

// A MoeLayer in the narrower terms of our own kernels' cases.

#include <optional>

#include "spec/model.hpp"

namespace fmoe::models {

// Nothing where no router or activation of ours computes the same.
std::optional<RouterKind> own_router_kind(const MoeLayer& layer);
std::optional<Activation> own_activation(const MoeLayer& layer);

// Sets all that follows from `model.layer`: the two shapes, and why our kernels cannot check it.
void set_kernel_shapes(Model& model);

// For people: our own names where there are such, and else what sets the layer apart.
std::string router_words(const MoeLayer& layer);
std::string activation_words(const MoeLayer& layer);

}  // namespace fmoe::models
