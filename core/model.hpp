#pragma once

#include <string>
#include <vector>

#include "core/shapes.hpp"

namespace fmoe {

// One MoE layer of a real model. Token counts are left at zero.
struct Model {
  std::string name;
  RouterShape router;
  ExpertsShape experts;
  std::string format;  // Of the released expert weights.
};

const std::vector<Model>& model_presets();

// Ignores case. Throws UsageError, listing the presets.
const Model& find_model(const std::string& name);

}  // namespace fmoe
