// The method "fp8" of transformers and the engines, and Mistral's spelling of it in params.json.

#include "spec/models/quantizer.hpp"

namespace fmoe::models {
namespace {

constexpr const char* kNoUsualBlocks = "fp8 without 128 x 128 blocks";

Storage fp8_by_tensor(bool is_static) {
  return quantized_as(kNoUsualBlocks, is_static ? "fp8_tensor_static" : "fp8_tensor",
                      {.type = InputType::fp8, .scale = InputScale::tensor, .is_static = is_static});
}

Storage fp8_by_block(const Settings& settings, bool power_of_two, const QuantizedFamily& family) {
  const std::string block = block_suffix(settings, "weight_block_size");
  const char* scales = family.deepseek_scales ? "e8m0" : power_of_two ? "pow2" : "fp32";
  return quantized_as(block.empty() ? "fp8_block" : kNoUsualBlocks,
                      std::string("fp8_block_") + scales + block,
                      {.type = InputType::fp8,
                       .scale = InputScale::group,
                       .group = settings.json()["weight_block_size"][1].get<int>(),
                       .power_of_two = power_of_two});
}

Storage mistral_fp8(const Settings& settings, const QuantizedFamily& family) {
  if (settings.word("qformat_weight") != "fp8_e4m3") settings.unclear("qformat_weight", "is not fp8_e4m3");
  if (settings.word("qscheme_weight") != "block")
    return fp8_by_tensor(settings.word("qscheme_act") != "no_scales");
  const Json usual = {
      {"weight_block_size", {settings.count("block_size_out"), settings.count("block_size_in")}}};
  return fp8_by_block({settings.configuration(), usual, settings.key()},
                      settings.flag("use_ue8m0_for_qscales", false), family);
}

}  // namespace

Storage deepseek_fp4_storage() {
  return quantized_as("ds_fp4", "mxfp4_deepseek", {InputType::fp8, InputScale::group, 128, false, true});
}

Storage fp8_storage(const Settings& settings, const QuantizedFamily& family, bool is_routed) {
  if (settings.has("qformat_weight")) return mistral_fp8(settings, family);
  if (const std::string& type = family.expert_dtype; is_routed && !type.empty() && type != "fp8") {
    if (type != "fp4" && type != "mxfp4") {
      settings.configuration().fail("expert_dtype is '" + type +
                                    "', not fp4 or fp8, so the experts' format is unclear");
    }
    return family.deepseek_scales ? deepseek_fp4_storage() : quantized_as("mxfp4 in an FP8 checkpoint", "");
  }
  const std::string code = settings.word("fmt");
  if (!code.empty() && code != "e4m3" && code != "float8_e4m3fn") return quantized_as("fp8 " + code, "");
  const std::string scheme = settings.word("activation_scheme");
  if (!scheme.empty() && scheme != "dynamic" && scheme != "static")
    settings.unclear("activation_scheme", "is neither dynamic nor static");
  if (!settings.has("weight_block_size")) return fp8_by_tensor(scheme == "static");
  const std::string scales = settings.word("scale_fmt");
  if (!scales.empty() && scales != "ue8m0" && scales != "float")
    settings.unclear("scale_fmt", "is neither float nor ue8m0");
  return fp8_by_block(settings, scales == "ue8m0", family);
}

}  // namespace fmoe::models
