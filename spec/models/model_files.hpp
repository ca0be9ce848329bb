#pragma once

#include <filesystem>

#include "spec/model.hpp"

namespace fmoe::models {

// Reads a Hugging Face folder, a configuration, a family file or a GGUF file, and never the weights.
Model read_model_files(const std::filesystem::path& path);

}  // namespace fmoe::models
