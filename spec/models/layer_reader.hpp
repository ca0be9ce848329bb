#pragma once

#include <string>

#include "spec/layer.hpp"
#include "spec/models/family_values.hpp"

namespace fmoe::models {

// All of the current layer but its storage, dtype and indices, with the names that an unquantised checkpoint
// has.
MoeLayer read_layer(const FamilyValues& values);

// The projections that a field such as "tensors.experts" names. All empty if its module is.
Projections read_projections(const FamilyValues& values, const std::string& field, bool gated);

// What comes before ".{layer}" in the checkpoint's names.
std::string layers_prefix(const FamilyValues& values);

}  // namespace fmoe::models
