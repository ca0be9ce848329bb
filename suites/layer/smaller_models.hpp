#pragma once

#include "core/files.hpp"
#include "spec/model.hpp"

namespace fmoe {

enum class LayerSize { hidden, intermediate, shared, experts };

// The model with that size cut down, smallest first. Each is read back from an edited configuration, written
// under `scratch`, so that it is one that the model's family and quantiser allow.
std::vector<Model> smaller_models(const Model& model, LayerSize size, int ranks, const fs::path& scratch);

}  // namespace fmoe
