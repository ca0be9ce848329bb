#include "core/text.hpp"
#include "spec/models/quantizer.hpp"

namespace fmoe::models {
namespace {

InputScheme quark_inputs(const Settings& scheme) {
  if (!scheme.has("input_tensors")) return {};
  const Settings inputs = scheme.child("input_tensors");
  const std::string type = inputs.word("dtype") == "fp8_e4m3" ? "fp8" : inputs.word("dtype");
  if (!contains(names_of(InputType{}), type)) return {};
  const std::string by = inputs.word("qscheme");
  const InputScale ungrouped = by == "per_tensor" ? InputScale::tensor : InputScale::token;
  return {.type = from_name<InputType>(type),
          .scale = by == "per_group" ? InputScale::group : ungrouped,
          .group = by == "per_group" ? inputs.count("group_size") : 0,
          .is_static = !inputs.flag("is_dynamic", true),
          .power_of_two = inputs.word("scale_format") == "e8m0"};
}

Storage quark_storage(const Settings& scheme) {
  if (!scheme.has("weight")) return {};
  // A list quantises in stages, such as to FP8 and then to int4.
  if (scheme.json()["weight"].is_array() || scheme.json().value("input_tensors", Json()).is_array())
    return quantized_as("quark", "");
  const Settings weight = scheme.child("weight");
  const std::string type = weight.word("dtype");
  if (type.empty()) weight.unclear("dtype", "is missing");
  const InputScheme inputs = quark_inputs(scheme);
  const std::string by = weight.word("qscheme");
  std::string format;
  if (type == "fp4" && weight.count("group_size", 0) == 32) {
    format = "mxfp4_quark";
  } else if ((type == "fp8_e4m3" || type == "int8") && (by == "per_tensor" || by == "per_channel")) {
    format = (type == "int8" ? "int8_" : "fp8_") + by.substr(4) + (inputs.is_static ? "_static" : "");
  }
  return quantized_as("quark", format, inputs);
}

}  // namespace

Quantizer quark(const Settings& settings) {
  const ModulePatterns listed = settings.pattern_keys("layer_quant_config", PatternSyntax::loose);
  Quantizer quantizer{.storage_of = [=](const Module& module) {
    const auto found = agreed_storage(
        settings, "layer_quant_config", listed.matching(module.names), module, [&](const std::string& name) {
          return quark_storage(settings.child("layer_quant_config").child(name));
        });
    return found ? *found : quark_storage(settings.child("global_quant_config"));
  }};
  if (!listed.empty()) quantizer.patterns.emplace_back(settings.find("layer_quant_config").key, listed);
  return quantizer;
}

}  // namespace fmoe::models
