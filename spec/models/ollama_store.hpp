#pragma once

#include <optional>

#include "core/files.hpp"
#include "spec/model.hpp"

namespace fmoe::models {

// $OLLAMA_MODELS, or else the user's folder and then those of the system's service.
std::vector<fs::path> ollama_stores();

// A model that ollama has pulled, by a name as `ollama run` takes it. Throws UsageError if
// the model is there and its tag or its file is not.
std::optional<Model> read_ollama_model(const std::string& name);

// The files of the LoRA adapters that ollama applies to that model.
std::vector<fs::path> ollama_adapters(const std::string& name);

}  // namespace fmoe::models
