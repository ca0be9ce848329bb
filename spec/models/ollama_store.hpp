#pragma once

#include <optional>

#include "core/files.hpp"

namespace fmoe::models {

// $OLLAMA_MODELS, or else the user's folder and then those of the system's service.
std::vector<fs::path> ollama_stores();

// The GGUF file of a model that ollama has pulled, by a name as `ollama run` takes it. Throws UsageError if
// the model is there and its tag or its file is not.
std::optional<fs::path> ollama_model_file(const std::string& name);

}  // namespace fmoe::models
