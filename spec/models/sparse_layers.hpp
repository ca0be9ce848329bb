#pragma once

#include <vector>

#include "spec/models/family_values.hpp"

namespace fmoe::models {

struct SparseLayer {
  int index = 0;
  bool by_token_id = false;
};

struct SparseLayers {
  std::vector<SparseLayer> layers;  // Empty for a dense model.
  bool is_complete = false;         // If not, the layer count is unknown, and these are only the first few.
};

SparseLayers sparse_layers(const FamilyValues& values);

}  // namespace fmoe::models
