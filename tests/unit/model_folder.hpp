#pragma once

#include "core/error.hpp"
#include "core/json.hpp"
#include "scratch.hpp"
#include "spec/model.hpp"

namespace fmoe {

// A folder that holds a small model's configuration.
class ModelFolder : public Scratch {
 public:
  // `changes` is merged into a Qwen3 MoE of four layers, and null takes a key out.
  explicit ModelFolder(const Json& changes = Json::object()) {
    Json config = {{"model_type", "qwen3_moe"}, {"hidden_size", 256},       {"moe_intermediate_size", 128},
                   {"num_experts", 8},          {"num_experts_per_tok", 2}, {"num_hidden_layers", 4}};
    config.merge_patch(changes);
    add("config.json", dump_json(config));
  }

  Model read() const { return find_model(root); }
};

// The message, or empty if the model is read.
inline std::string refusal_of(const std::string& model) {
  try {
    find_model(model);
  } catch (const UsageError& error) {
    return error.what();
  }
  return "";
}

inline Json json_of(const std::string& text) { return parse_json(text, "a test's JSON"); }

}  // namespace fmoe
