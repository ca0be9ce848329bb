#include "core/text.hpp"
#include "spec/ggml_types.hpp"
#include "suites/layer/checkpoint.hpp"
#include "suites/layer/ggml_block.hpp"

namespace fmoe {

std::optional<std::string> why_layer_is_beyond_us(const Model& model) {
  const MoeLayer& layer = model.layer;
  if (layer.is_gguf()) {
    const std::vector<NotChecked> parts = unchecked_gguf_parts(layer);
    if (parts.empty()) return std::nullopt;
    return "the layer check does not yet take " + parts.front().what;
  }
  const LayerRouter& router = layer.router;
  const LayerTensors& tensors = layer.tensors;
  const bool has_shared = layer.shared.intermediate > 0;
  const std::initializer_list<std::pair<bool, std::string>> features = {
      {!layer.storage.format, "experts stored as " + layer.storage.label},
      {has_shared && !layer.shared.storage.format, "a shared expert stored as " + layer.shared.storage.label},
      {layer.dtype != "bfloat16" && layer.dtype != "float16", "hidden states in " + layer.dtype},
      {layer.storage.inputs.type == InputType::int4, "inputs quantised to int4"},
      {layer.latent > layer.hidden, "latent experts that are wider than the hidden state"},
      {!layer.norms.empty(), "a norm inside the block"},
      {router.identity_experts > 0 && layer.latent > 0, "latent experts that return their input"},
      {router.shared_routes > 0, "shared experts that the router weighs"},
      {router.by_token_id, "routing by token id"},
      {router.logit_scale != 1 || router.logit_cap > 0, "scaled or capped logits"},
      {!tensors.expert_scales.empty() || !tensors.weight_scale.empty(), "learnt scales on the route weights"},
      {!tensors.output_bias.empty(), "a bias on the block's output"},
      {layer.projections.flattened, "experts stacked in one matrix"}};
  for (const auto& [applies, feature] : features) {
    if (applies) return "the layer check does not yet take " + feature;
  }
  return std::nullopt;
}

Json one_layer_config(const Model& model) {
  if (model.layer.is_gguf()) {
    Json block = ggml_block_of(model.layer);
    block["gguf_file"] = model.source.config_path;
    return block;
  }
  Json config = parse_json(model.source.config, "the model's configuration");
  // It names the model's own code, which the checkpoint lacks.
  config.erase("auto_map");
  Json& text = config[Json::json_pointer(model.source.text_pointer)];
  text["dtype"] = text["torch_dtype"] = config["dtype"] = config["torch_dtype"] = model.layer.dtype;

  // The layer keeps its index, since a quantiser's exceptions and a model's dense layers go by it.
  const size_t kept = model.layer.indices.front() + 1;
  // LongCat counts its attention sublayers there, and transformers would halve what we wrote.
  if (text.value("model_type", "") == "longcat_flash" && text.contains("num_layers"))
    text.erase("num_hidden_layers");
  const char* count_key =
      text.contains("num_layers") && !text.contains("num_hidden_layers") ? "num_layers" : "num_hidden_layers";
  const size_t layers = text.value(count_key, size_t{0});
  text[count_key] = kept;
  for (const auto& [key, value] : text.items()) {
    if (value.is_array() && value.size() == layers && glob_match("*layer*", key))
      value.erase(value.begin() + static_cast<ptrdiff_t>(kept), value.end());
    // Hybrid models spell their layers' kinds with a letter each.
    if (value.is_string() && key.ends_with("_pattern")) value = value.get<std::string>().substr(0, kept);
  }
  // JSON cannot hold the infinity that some limits of state-space layers have. Without it the default
  // applies.
  for (auto entry = text.begin(); entry != text.end();)
    entry = entry->is_array() && !entry->empty() && entry->back().is_null() && entry.key().ends_with("_limit")
                ? text.erase(entry)
                : std::next(entry);
  return config;
}

}  // namespace fmoe
