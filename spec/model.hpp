#pragma once

#include <optional>
#include <string>
#include <vector>

#include "spec/shapes.hpp"

namespace fmoe {

// One MoE layer of a real model. Token counts are left at zero.
struct Model {
  std::string name;
  RouterShape router;
  ExpertsShape experts;
  std::string other_format;  // Set when the experts are stored in a format that we do not have.
  int layers = 0;            // That have experts. Zero when unknown.

  std::string format_name() const;
};

const std::vector<Model>& model_presets();
std::vector<Model> presets_and(const std::optional<Model>& model);

// A preset's name in any case, a Hugging Face folder, or a config.json. Throws UsageError with the cause.
Model find_model(const std::string& name_or_path);

}  // namespace fmoe
