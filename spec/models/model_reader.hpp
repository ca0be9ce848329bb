#pragma once

#include "spec/model.hpp"
#include "spec/models/families.hpp"

namespace fmoe::models {

// Reads a configuration by its own family, or by `family` if that is given. The name is the model type and a
// digest of what our own kernels run. Throws UsageError for a dense model, and for all that is not certain.
Model read_model(const Configuration& configuration, const Families& families, const Json* family = nullptr);

// Adds the index to the kind that the layer is like, or else a kind.
void add_to_its_kind(std::vector<MoeLayer>& kinds, MoeLayer layer, int index);

}  // namespace fmoe::models
