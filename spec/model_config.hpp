#pragma once

#include <filesystem>

#include "spec/model.hpp"

namespace fmoe {

// Reads a Hugging Face folder or config.json, and never the weights. The name is the model type and a digest
// of the layer. Throws UsageError for a dense or unknown model.
Model read_model_config(const std::filesystem::path& path);

}  // namespace fmoe
