#include "spec/models/quantizer.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe::models {
namespace {

// Where one quantiser or another lists the modules that it left alone.
constexpr const char* kExclusionKeys[] = {
    "modules_to_not_convert", "ignored_layers", "ignore",
    "exclude_modules",        "exclude",        "llm_int8_skip_modules"};

constexpr InputScheme kMxfp8Inputs{InputType::fp8, InputScale::group, 32, false, true};

Quantizer uniform(const Storage& storage) {
  return {.storage_of = [storage](const Module&) { return storage; }};
}

// A new quantiser may give the experts a format of their own under a key that we have not met.
void require_known_expert_keys(const Settings& settings) {
  for (const std::string& key : settings.keys()) {
    if (matches_any({"*expert*", "moe_*", "*_moe", "*_moe_*"}, key) && is_truthy(settings.json()[key]) &&
        key != "expert_dtype" && key != "moe_quant_algo" && key.find('.') == std::string::npos)
      settings.unclear(key, "is a key that this release does not know");
  }
}

Storage storage_by_method(const Settings& settings, const QuantizedFamily& family) {
  const std::string method = settings.word("quant_method");
  const std::string label = stated_label(settings);
  if (method == "awq" || method == "awq_marlin" || (method.empty() && settings.has("w_bit")))
    return awq_storage(settings);
  if (method == "mxfp4" && family.gpt_oss_layout) return quantized_as("mxfp4", "mxfp4_gpt_oss");
  if (method == "mxfp4") return quantized_as("mxfp4 without GPT-OSS's layout", "");
  if (method == "mxfp8") return quantized_as(label, "mxfp8_minimax", kMxfp8Inputs);
  if (method == "fbgemm_fp8" || method == "w8a8_fp8")
    return quantized_as(label, "fp8_channel", {InputType::fp8});
  if (method == "w8a8_int8") return quantized_as(label, "int8_channel", {InputType::int8});
  if (method.empty() && settings.word("format") == "pack-quantized") return quantized_as("int4", "");
  if (method.empty() && settings.has("bits") && settings.has("group_size")) return quantized_as("mlx", "");
  // A preset names one of our own layouts so.
  const std::optional<Format> named = find_format(method);
  return quantized_as(label, named && kernel_layout(*named) == named ? method : "");
}

Quantizer quantizer_by_method(const Settings& settings, const QuantizedFamily& family) {
  const std::string method = settings.word("quant_method");
  if (settings.json().contains("quant_algo") || settings.has("kv_cache_quant_algo") ||
      settings.has("moe_quant_algo") || method.starts_with("modelopt") || method == "nvfp4")
    return modelopt(settings, family);
  if (method == "compressed-tensors" || method == "compressed_tensors" ||
      (method.empty() && settings.has("config_groups")))
    return compressed_tensors(settings);
  if (method == "quark") return quark(settings);
  if (method == "gptq" || method == "gptq_marlin" || (method.empty() && settings.has("desc_act")))
    return gptq(settings);
  if (method == "auto-round" || method == "intel/auto-round") return auto_round(settings);
  if (method == "fp8" || settings.has("qformat_weight"))
    return {
        .storage_of = [=](const Module& module) { return fp8_storage(settings, family, module.is_routed); }};
  return uniform(storage_by_method(settings, family));
}

}  // namespace

Quantizer read_quantizer(const Settings& settings, const QuantizedFamily& family) {
  require_known_expert_keys(settings);
  Quantizer quantizer = quantizer_by_method(settings, family);
  const std::string method = settings.word("quant_method");
  const PatternSyntax syntax = method.starts_with("compressed") ? PatternSyntax::exact : PatternSyntax::loose;
  // ModelOpt may requantise part of an FP8 checkpoint, and what it leaves alone then stays in FP8.
  const bool is_over_fp8 = method == "fp8" && (settings.has("quant_algo") || settings.has("moe_quant_algo"));
  for (const std::string key : kExclusionKeys) {
    const ModulePatterns excluded = settings.patterns(key, syntax);
    if (excluded.empty()) continue;
    const bool stays_fp8 = is_over_fp8 && (key == "ignore" || key == "exclude_modules");
    quantizer.patterns.emplace_back(settings.find(key).key, excluded);
    quantizer.storage_of = [=, otherwise = std::move(quantizer.storage_of)](const Module& module) {
      if (!excluded.match(module.names)) return otherwise(module);
      return stays_fp8 ? fp8_storage(settings, family, module.is_routed) : Storage{};
    };
  }
  return quantizer;
}

std::optional<Storage> agreed_storage(const Settings& settings, const std::string& key,
                                      const std::vector<std::string>& entries, const Module& module,
                                      const std::function<Storage(const std::string& entry)>& read) {
  std::optional<Storage> agreed;
  for (const std::string& entry : entries) {
    const Storage storage = read(entry);
    if (agreed && *agreed != storage)
      settings.unclear(
          key, fmt::format("has both {} and {} for {}", entries.front(), entry, module.names.front()));
    agreed = storage;
  }
  return agreed;
}

Storage quantized_as(const std::string& label, const std::string& format_name, InputScheme inputs) {
  return {label, find_format(format_name), inputs, true};
}

std::string stated_label(const Settings& settings) {
  const std::string words =
      settings.word("quant_method") + " " + settings.word("quant_algo") + " " + settings.word("format");
  return trim(words).empty() ? "an unnamed quantisation" : join(split(words, ' '), " ");
}

std::string group_suffix(int group) { return group > 0 ? fmt::format("g{}", group) : "channel"; }

std::string block_suffix(const Settings& settings, const std::string& key) {
  const Stated block = settings.find(key);
  if (!block.is_given()) settings.unclear(key, "is missing");
  const Json& sizes = *block.value;
  if (!sizes.is_array() || sizes.size() != 2 || !std::ranges::all_of(sizes, &Json::is_number_integer))
    settings.configuration().fail_value(block, "two whole numbers");
  return sizes == Json::array({128, 128}) ? ""
                                          : fmt::format("_b{}x{}", sizes[0].get<int>(), sizes[1].get<int>());
}

}  // namespace fmoe::models
