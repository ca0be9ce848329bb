#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "spec/layer.hpp"
#include "spec/shapes.hpp"

namespace fmoe {

// What a model was read from: enough to write a small checkpoint of the same kind.
struct ModelSource {
  std::string model_type;    // Of the part that has the experts.
  std::string config;        // The whole configuration, as JSON. A preset's has only the MoE block's keys.
  std::string text_pointer;  // Where in it that part is, such as "/text_config". Empty for the top.
  std::string config_path;   // Empty for a preset.
  std::string quantization_path;  // Empty unless a file beside the configuration was read.
  bool is_ollamas = false;
};

// A real model's MoE layers.
struct Model {
  std::string name;
  MoeLayer layer;                      // The commonest kind.
  std::vector<MoeLayer> other_layers;  // Kinds with another format, limit or router, commonest first.
  int layers = 0;                      // That have experts. Zero when unknown.
  ModelSource source;

  // `layer` as our own kernels run it. Token counts are left at zero.
  RouterShape router;
  ExpertsShape experts;
  // Why they cannot, such as "its experts are stored as awq". Then passes of their cases do not cover the
  // model.
  std::string beyond_our_kernels;
  bool shapes_are_exact =
      true;  // False where the cause is the router or the activation, not only the format.
  bool covered_by_layers = false;  // Engines' own layers passed for it, so our kernels need not cover it.

  // Our own layout that holds the same values, or else the label of the storage.
  std::string format_name() const;
};

const std::vector<Model>& model_presets();

// The model, and then one of its name for each other kind of layer that needs other cases of our kernels.
std::vector<Model> kinds_of(const Model& model);

// The models whose cases a check runs. The requested one is there once for each kind of layer that needs
// other cases, under one name, and is absent if those would be cases of another router or activation.
std::vector<Model> presets_and(const std::optional<Model>& model);

// The model that was named has no routed experts.
class DenseModel : public UsageError {
 public:
  using UsageError::UsageError;
};

// A Hugging Face folder, a configuration, family or GGUF file, a preset's name in any case, a Hub id in the
// local cache, or the name of a model of ollama's. Throws UsageError with the cause.
Model find_model(const std::string& name_or_path);

// As `list models` prints it: "E=8 k=2 H=4096 I=14336, silu, softmax router, bf16".
std::string summary_of(const MoeLayer& layer);

}  // namespace fmoe
