#include <gtest/gtest.h>

#include "model_folder.hpp"

namespace fmoe {
namespace {

std::string stored_as(const Storage& storage) {
  return storage.format ? name_of(*storage.format) : "no " + storage.label;
}

// A Qwen2 MoE, which has a shared expert.
Json quantized_by(const std::string& settings) {
  return {{"model_type", "qwen2_moe"}, {"quantization_config", json_of(settings)}};
}

std::string with_groups(const std::string& format, const std::string& groups,
                        const std::string& ignore = "") {
  return R"({"quant_method": "compressed-tensors", "format": ")" + format + R"(", "ignore": [)" + ignore +
         R"(], "config_groups": {)" + groups + "}}";
}

std::string target_group(const std::string& name, const std::string& target, const std::string& scheme) {
  return '"' + name + R"(": {"targets": [")" + target + R"("], )" + scheme + "}";
}

constexpr const char* kInt8Groups =
    R"("weights": {"num_bits": 8, "type": "int", "strategy": "group", "group_size": 128})";
constexpr const char* kInt4Groups =
    R"("weights": {"num_bits": 4, "type": "int", "group_size": 32, "symmetric": false})";
constexpr const char* kFp8Channels = R"("weights": {"num_bits": 8, "type": "float", "strategy": "channel"},
    "input_activations": {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": true})";
constexpr const char* kNvfp4Groups = R"("weights": {"num_bits": 4, "type": "float", "group_size": 16},
    "input_activations": {"num_bits": 4, "type": "float", "group_size": 16, "dynamic": "local"})";

TEST(ModelStorage, RoutedAndSharedExpertsAreReadApart) {
  struct Row {
    std::string settings, routed, shared;
  };
  const std::vector<Row> rows = {
      {R"({"quant_method": "fp8", "fmt": "float8_e4m3fn", "weight_block_size": [128, 128],
           "modules_to_not_convert": ["gate", "mlp.gate", "mlp.shared_expert_gate", "mtp.layers.0.mlp.experts"]})",
       "fp8_block_fp32", "fp8_block_fp32"},
      {R"({"quant_method": "fp8", "weight_block_size": [64, 64], "scale_fmt": "ue8m0", "ignored_layers": ["shared_expert"]})",
       "fp8_block_pow2_b64x64", "bf16"},
      {R"({"quant_method": "fp8", "activation_scheme": "static", "modules_to_not_convert": ["*.mlp.experts"]})",
       "bf16", "fp8_tensor_static"},
      {with_groups("pack-quantized", target_group("a", "Linear", kInt8Groups), R"("re:.*mlp.gate$")"),
       "packed_int8_g128", "packed_int8_g128"},
      {with_groups("pack-quantized", target_group("a", "Linear", kInt4Groups),
                   R"("re:.*shared_expert\\..*")"),
       "packed_int4_g32_asym", "bf16"},
      {with_groups("mixed-precision", target_group("a", "Linear", kFp8Channels) + "," +
                                          target_group("b", "re:.*mlp.experts.*_proj", kNvfp4Groups)),
       "nvfp4_ct", "fp8_channel"},
      {with_groups("float-quantized", target_group("a", "re:.*self_attn.*", kFp8Channels)), "bf16", "bf16"},
      {R"({"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["*mlp.shared_expert.*", "*mlp.gate*"]})",
       "nvfp4_modelopt", "bf16"},
      {R"({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": {
           "model.layers.*.mlp.experts": {"quant_algo": "W4A16_NVFP4"}, "mlp.shared_expert": {"quant_algo": "FP8"}}})",
       "nvfp4_modelopt_a16", "fp8_tensor_static"},
      {R"({"kv_cache_quant_algo": "FP8"})", "bf16", "bf16"},
      {R"({"quant_method": "gptq", "bits": 4, "group_size": 64, "dynamic": {"+:.*\\.experts.*": {"bits": 8}, "-:.*shared.*": {}}})",
       "gptq_int8_g64", "bf16"},
      {R"({"quant_method": "gptq", "bits": 4, "group_size": 128, "modules_in_block_to_quantize": [["self_attn.q_proj"]]})",
       "bf16", "bf16"},
      {R"({"quant_method": "awq", "bits": 4, "group_size": 64, "modules_to_not_convert": ["shared_expert.down_proj"]})",
       "awq_int4_g64", "no a mix of formats"},
      {R"({"quant_method": "auto-round", "bits": 4, "group_size": 128, "packing_format": "auto_round:auto_gptq",
           "extra_config": {".*shared_expert.*": {"bits": 8}, "model.layers.0.mlp.gate": {"bits": 16}}})",
       "gptq_int4_g128", "gptq_int8_g128"},
      {R"({"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp8_e4m3", "qscheme": "per_channel"}},
           "layer_quant_config": {"*.experts.*": {"weight": {"dtype": "fp4", "group_size": 32}}}})",
       "mxfp4_quark", "fp8_channel"},
      {R"({"quant_method": "bitsandbytes", "load_in_4bit": true, "llm_int8_skip_modules": ["shared_expert"]})",
       "no bitsandbytes", "bf16"},
      {R"({"bits": 4, "group_size": 64})", "no mlx", "no mlx"},
  };
  for (const Row& row : rows) {
    const Model model = ModelFolder(quantized_by(row.settings)).read();
    EXPECT_EQ(stored_as(model.layer.storage), row.routed) << row.settings;
    EXPECT_EQ(stored_as(model.layer.shared.storage), row.shared) << row.settings;
    EXPECT_TRUE(model.other_layers.empty()) << row.settings;
  }
}

// Most patterns are ruled out by their words alone, which must never rule out one that matches.
TEST(ModelStorage, ExpressionsMatchHoweverTheyAreSpelt) {
  for (const char* pattern :
       {R"(.*expertss?\.\d+)", R"(nothing|.*\.experts)", R"(.*[a-z]{3}\.experts(_x)?\.)",
        R"(model\.\w+\.\d+\.mlpx*.experts)", R"(.*mlpz{0,1}\.experts)", "^(?!.*attn).*_proj$"}) {
    Json changes = quantized_by(R"({"quant_method": "awq"})");
    changes["quantization_config"]["modules_to_not_convert"] = {std::string("re:") + pattern};
    EXPECT_EQ(stored_as(ModelFolder(changes).read().layer.storage), "bf16") << pattern;
  }
}

TEST(ModelStorage, TheSchemeOfTheInputsIsRead) {
  const auto inputs_of = [](const std::string& settings) {
    return ModelFolder(quantized_by(settings)).read().layer.storage.inputs;
  };
  EXPECT_EQ(inputs_of(with_groups("float-quantized", target_group("a", "Linear", kFp8Channels))),
            InputScheme{InputType::fp8});
  EXPECT_EQ(inputs_of(with_groups("nvfp4-pack-quantized", target_group("a", "Linear", kNvfp4Groups))),
            (InputScheme{InputType::fp4, InputScale::group, 16, true}));
  EXPECT_EQ(inputs_of(R"({"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0"})"),
            (InputScheme{InputType::fp8, InputScale::group, 128, false, true}));
  EXPECT_EQ(inputs_of(R"({"quant_method": "awq"})"), InputScheme{});
}

TEST(ModelStorage, WhatIsUnclearIsRefusedByItsKey) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {R"({"quant_method": "compressed-tensors", "format": "pack-quantized"})", "config_groups is missing"},
      {with_groups("mixed-precision", target_group("a", "Linear", kFp8Channels) + "," +
                                          target_group("b", "Linear", kInt8Groups)),
       "config_groups has both a and b"},
      {with_groups("pack-quantized", target_group("a", "Linear", R"("weights": {"type": "int"})")),
       "weights.num_bits is missing"},
      {with_groups("pack-quantized", target_group("a", "Linear", kInt8Groups), R"("re:.*down_proj")"),
       "by quantization_config.ignore"},
      {with_groups("pack-quantized", target_group("a", "Linear", kInt8Groups),
                   R"("model.layers.2.mlp.experts.5.up_proj")"),
       "experts.5.up_proj is unquantised"},
      {with_groups("pack-quantized", target_group("a", "Linear", kInt8Groups), R"("re:(")"),
       "ignore has an expression"},
      {R"({"quant_algo": "MIXED_PRECISION"})", "quantized_layers is missing"},
      {R"({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"blocks.0.moe.experts": {"quant_algo": "FP8"}}})",
       "quantized_layers lists experts"},
      {R"({"quant_method": "quark", "layer_quant_config": {"*.mlp.*": {}, "*experts*": {"weight": {"dtype": "fp4"}}}})",
       "layer_quant_config has both"},
      {R"({"quant_method": "modelopt"})", "quant_algo is missing"},
      {R"({"quant_method": "gptq"})", "bits is missing"},
      {R"({"quant_method": "fp8", "weight_block_size": 128})", "weight_block_size must be"},
      {R"({"quant_method": "fp8", "expert_dtype": "fp6"})", "expert_dtype is 'fp6'"},
      {R"({"quant_method": "fp8", "experts_bits": 3})", "experts_bits is a key"},
  };
  for (const auto& [settings, cause] : rows)
    EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, refusal_of(ModelFolder(quantized_by(settings)).root));
}

TEST(ModelStorage, ModelOptOverDeepSeeksFp8LeavesTheSharedExpertInFp8) {
  const Json v4 = json_of(R"({"model_type": "deepseek_v4", "expert_dtype": "fp4",
      "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0"}})");
  const ModelFolder plain(v4);
  EXPECT_EQ(plain.read().format_name(), "ds_fp4");
  plain.add("hf_quant_config.json", R"({"quantization": {"quant_algo": "NVFP4"}})");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "quant_algo in hf_quant_config.json", refusal_of(plain.root));

  Json mixed = v4;
  mixed["quantization_config"].update({{"quant_algo", "MIXED_PRECISION"}, {"moe_quant_algo", "NVFP4"}});
  const Model model = ModelFolder(mixed).read();
  EXPECT_EQ(stored_as(model.layer.storage), "nvfp4_modelopt");
  EXPECT_EQ(stored_as(model.layer.shared.storage), "fp8_block_e8m0");
}

TEST(ModelStorage, AQuantisersOwnFileIsRead) {
  for (const auto& [name, text, format] :
       {std::tuple("hf_quant_config.json", R"({"quantization": {"quant_algo": "FP8"}})", "fp8_tensor_static"),
        std::tuple("quantize_config.json", R"({"bits": 4, "group_size": -1, "desc_act": true})",
                   "gptq_int4_channel"),
        std::tuple("quant_config.json", R"({"w_bit": 4, "q_group_size": 32, "version": "GEMM"})",
                   "awq_int4_g32")}) {
    const ModelFolder folder;
    const fs::path file = folder.add(name, text);
    EXPECT_EQ(stored_as(folder.read().layer.storage), format);
    EXPECT_EQ(folder.read().source.quantization_path, file);
  }
}

TEST(ModelStorage, LayersInAnotherFormatGetCasesOfTheirOwn) {
  const Model whole = ModelFolder(quantized_by(R"({"quant_algo": "NVFP4"})")).read();
  const Model model =
      ModelFolder(quantized_by(R"({"quant_algo": "NVFP4", "exclude_modules": ["model.layers.0.*"]})")).read();
  EXPECT_NE(model.name, whole.name);
  EXPECT_EQ(model.layer.indices, (std::vector{1, 2, 3}));
  std::vector<std::string> formats;
  for (const Model& entry : presets_and(model)) {
    if (entry.name == model.name) formats.push_back(entry.format_name());
  }
  EXPECT_EQ(formats, (std::vector<std::string>{"nvfp4", "bf16"}));

  const Model partly =
      ModelFolder(
          quantized_by(
              R"({"quant_method": "awq", "modules_to_not_convert": ["layers.0", "layers.1", "layers.3"]})"))
          .read();
  EXPECT_EQ(partly.beyond_our_kernels, "in layer 2 its experts are stored as awq");
}

}  // namespace
}  // namespace fmoe
