#include "spec/models/quantizer.hpp"

namespace fmoe::models {
namespace {

// `entry` is the whole configuration, or one of its quantized_layers.
Storage algorithm_storage(const std::string& algorithm, const Settings& entry) {
  if (algorithm.empty() || algorithm == "none") return {};
  if (algorithm.ends_with("nvfp4")) {
    if (entry.count("group_size", 16) != 16) entry.unclear("group_size", "is not NVFP4's 16");
    if (algorithm == "nvfp4")
      return quantized_as("nvfp4", "nvfp4_modelopt", {InputType::fp4, InputScale::group, 16, true});
    if (algorithm == "w4a16_nvfp4") return quantized_as("nvfp4", "nvfp4_modelopt_a16");
    return quantized_as("nvfp4", "nvfp4_modelopt", {InputType::fp8, InputScale::tensor, 0, true});
  }
  const std::string label = entry.word("quant_algo") == algorithm ? stated_label(entry) : algorithm;
  if (algorithm == "fp8")
    return quantized_as(label, "fp8_tensor_static", {InputType::fp8, InputScale::tensor, 0, true});
  if (algorithm == "fp8_per_channel_per_token") return quantized_as(label, "fp8_channel", {InputType::fp8});
  if (algorithm == "mxfp8")
    return quantized_as(label, "mxfp8_modelopt", {InputType::fp8, InputScale::group, 32, false, true});
  return quantized_as(label, "");
}

}  // namespace

Quantizer modelopt(const Settings& settings, const QuantizedFamily& family) {
  const std::string method = settings.word("quant_method");
  std::string algorithm = settings.word("quant_algo");
  if (algorithm.empty() && (method == "nvfp4" || method == "modelopt_fp4")) algorithm = "nvfp4";
  const std::string for_experts = settings.word("moe_quant_algo");
  // A checkpoint may quantise its KV cache alone.
  if (algorithm.empty() && for_experts.empty() && !settings.has("kv_cache_quant_algo") && method != "fp8")
    settings.unclear("quant_algo", "is missing");
  const bool is_mixed = algorithm == "mixed_precision";
  const ModulePatterns listed = settings.pattern_keys("quantized_layers", PatternSyntax::loose);
  if (is_mixed && listed.empty() && for_experts.empty()) settings.unclear("quantized_layers", "is missing");

  Quantizer quantizer;
  if (!listed.empty()) {
    quantizer.targets_key = settings.find("quantized_layers").key;
    quantizer.patterns.emplace_back(quantizer.targets_key, listed);
  }
  quantizer.storage_of = [=](const Module& module) {
    const auto read_entry = [&](const std::string& name) {
      const Settings entry = settings.child("quantized_layers").child(name);
      if (!entry.has("quant_algo")) entry.unclear("quant_algo", "is missing");
      if (module.is_routed && !for_experts.empty() && for_experts != entry.word("quant_algo"))
        settings.unclear("moe_quant_algo", "differs from " + entry.key());
      return algorithm_storage(entry.word("quant_algo"), entry);
    };
    if (const auto found =
            agreed_storage(settings, "quantized_layers", listed.matching(module.names), module, read_entry))
      return *found;
    if (module.is_routed && !for_experts.empty() && !listed.mentions_experts())
      return algorithm_storage(for_experts, settings);
    if (!is_mixed && !algorithm.empty()) return algorithm_storage(algorithm, settings);
    return method == "fp8" ? fp8_storage(settings, family, module.is_routed) : Storage{};
  };
  return quantizer;
}

}  // namespace fmoe::models
