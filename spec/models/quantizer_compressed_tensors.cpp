#include <fmt/format.h>

#include "core/text.hpp"
#include "spec/models/quantizer.hpp"

namespace fmoe::models {
namespace {

InputScheme group_inputs(const Settings& group) {
  if (!group.has("input_activations")) return {};
  const Settings inputs = group.child("input_activations");
  const int bits = inputs.count("num_bits");
  if (bits >= 16) return {};
  if (bits != 4 && bits != 8) inputs.unclear("num_bits", "is neither 4 nor 8");
  const bool is_float = inputs.word("type") == "float";
  const int size = inputs.count("group_size", 0);
  const InputType wide = is_float ? InputType::fp8 : InputType::int8;
  const InputType narrow = is_float ? InputType::fp4 : InputType::int4;
  const InputScale ungrouped = inputs.word("strategy") == "token" ? InputScale::token : InputScale::tensor;
  // "dynamic" is true, false or "local", which keeps NVFP4's outer scale in the checkpoint.
  return {.type = bits == 8 ? wide : narrow,
          .scale = size > 0 ? InputScale::group : ungrouped,
          .group = std::max(size, 0),
          .is_static = inputs.json().value("dynamic", Json(false)) != true,
          .power_of_two = is_float && size == 32};
}

std::string weight_strategy(const Settings& weights) {
  if (weights.has("strategy")) return weights.word("strategy");
  const int group = weights.count("group_size", 0);
  return group > 0 ? "group" : group < 0 ? "channel" : "tensor";
}

std::string float_format(const Settings& weights, const InputScheme& inputs) {
  const int bits = weights.count("num_bits");
  const int group = weights.count("group_size", 0);
  if (bits == 4 && group == 16) return inputs.type == InputType::none ? "nvfp4_ct_a16" : "nvfp4_ct";
  if (group == 32) return fmt::format("mxfp{}_ct", bits);
  if (bits != 8) return "";
  const std::string strategy = weight_strategy(weights);
  if (strategy == "block") return "fp8_block_ct" + block_suffix(weights, "block_structure");
  return (strategy == "tensor" ? "fp8_tensor_ct" : "fp8_" + strategy) + (inputs.is_static ? "_static" : "");
}

std::string packed_format(const Settings& weights) {
  const std::string strategy = weight_strategy(weights);
  if (strategy != "group" && strategy != "channel") return "";
  // Only an order by groups stores g_idx. "weight" and "static" reorder while calibrating, and no later.
  const Json order = weights.json().value("actorder", Json());
  return fmt::format("packed_int{}_{}{}{}", weights.count("num_bits"),
                     group_suffix(strategy == "group" ? weights.count("group_size") : 0),
                     weights.flag("symmetric", true) ? "" : "_asym",
                     order == true || order == "group" || order == "dynamic" ? "_actorder" : "");
}

Storage group_storage(const Settings& settings, const Settings& group) {
  if (!group.has("weights")) return {};
  const Settings weights = group.child("weights");
  const int bits = weights.count("num_bits");
  if (bits >= 16) return {};
  const InputScheme inputs = group_inputs(group);
  const std::string type = weights.word("type");
  if (!type.empty() && type != "float" && type != "int") weights.unclear("type", "is neither float nor int");
  const std::string packing = group.has("format") ? group.word("format") : settings.word("format");
  const std::string label = trim("compressed-tensors " + packing);
  if (packing.starts_with(type == "float" ? "pack-" : "float-") ||
      (packing.starts_with("nvfp4") && bits != 4))
    weights.unclear("type", "does not fit the format " + packing);
  if (type == "float") {
    const std::string format = float_format(weights, inputs);
    if (packing.starts_with("nvfp4") && !format.starts_with("nvfp4"))
      weights.unclear("group_size", "is not NVFP4's 16");
    return quantized_as(format.starts_with("nvfp4") ? "nvfp4" : label, format, inputs);
  }
  if (packing == "pack-quantized" || (packing == "mixed-precision" && inputs.type == InputType::none))
    return quantized_as(fmt::format("int{}", bits), packed_format(weights), inputs);
  if (bits != 8 || !weights.flag("symmetric", true))
    return quantized_as(fmt::format("{} int{}", label, bits), "", inputs);
  return quantized_as(label, "int8_" + weight_strategy(weights) + (inputs.is_static ? "_static" : ""),
                      inputs);
}

struct TargetGroup {
  std::string name;
  ModulePatterns targets;
};

// A group that names the module comes before one that names its class.
Storage storage_in_groups(const Settings& settings, const std::vector<TargetGroup>& groups,
                          const Module& module) {
  const ModuleNames classes =
      module.is_routed ? ModuleNames{"Linear", "FusedMoE", "RoutedExperts"} : ModuleNames{"Linear"};
  for (const ModuleNames* names : {&module.names, &classes}) {
    std::vector<std::string> entries;
    for (const TargetGroup& group : groups) {
      const std::vector<std::string> targets = group.targets.matching(*names);
      if (!targets.empty() && (names != &classes || !targets.front().starts_with("re:")))
        entries.push_back(group.name);
    }
    const auto found =
        agreed_storage(settings, "config_groups", entries, module, [&](const std::string& name) {
          return group_storage(settings, settings.child("config_groups").child(name));
        });
    if (found) return *found;
  }
  return {};
}

// A class stands for modules that the configuration does not name, so one that may hold experts cannot be
// read.
void require_known_classes(const Settings& settings, const char* key) {
  if (!settings.has(key)) return;
  for (const Json& entry : settings.json()[key]) {
    const std::string name = entry.is_string() ? entry.get<std::string>() : "";
    if (glob_match("[A-Z]*", name) && !matches_any({"FusedMoE", "RoutedExperts", "*.*"}, name) &&
        matches_any({"*moe*", "*mlp*", "*expert*", "*ffn*", "*feedforward*", "*layer"}, lower(name)))
      settings.unclear(key, "names the class " + name + ", whose modules are not known");
  }
}

// Rotated or compressed sparse weights mean something else than their format alone says.
void require_plain_weights(const Settings& settings) {
  const auto is_set = [&](const char* key) { return settings.has(key) && !settings.json()[key].empty(); };
  if (is_set("transform_config"))
    settings.unclear("transform_config", "rotates the weights, which is not followed");
  if (is_set("sparsity_config") && settings.child("sparsity_config").word("format") != "dense")
    settings.unclear("sparsity_config", "stores sparse weights, which are not followed");
}

}  // namespace

Quantizer compressed_tensors(const Settings& settings) {
  require_plain_weights(settings);
  require_known_classes(settings, "ignore");
  // A checkpoint may quantise its KV cache alone.
  const bool has_groups = settings.has("config_groups") && !settings.json()["config_groups"].empty();
  if (!has_groups && (settings.has("kv_cache_scheme") || settings.word("format") == "dense"))
    return {.storage_of = [](const Module&) { return Storage{}; }};
  if (!has_groups) settings.unclear("config_groups", "is missing");
  const Settings all = settings.child("config_groups");
  Quantizer quantizer{.targets_key = all.key()};
  std::vector<TargetGroup> groups;
  for (const std::string& name : all.keys()) {
    const Settings group = all.child(name);
    if (!group.has("targets")) group.unclear("targets", "is missing");
    require_known_classes(group, "targets");
    groups.push_back({name, group.patterns("targets", PatternSyntax::exact)});
    if (group.json()["targets"] != Json::array({"Linear"}))
      quantizer.patterns.emplace_back(all.key(), groups.back().targets);
  }
  quantizer.storage_of = [=](const Module& module) { return storage_in_groups(settings, groups, module); };
  return quantizer;
}

}  // namespace fmoe::models
