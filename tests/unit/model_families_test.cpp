#include <gtest/gtest.h>

#include "core/embedded.hpp"
#include "model_folder.hpp"
#include "spec/layer_tensors.hpp"
#include "spec/models/families.hpp"

namespace fmoe {

std::span<const EmbeddedFile> builtin_families();

namespace {

// The built-in files are not validated at run time.
TEST(ModelFamilies, EveryBuiltInOneIsValidAndHasItsParent) {
  const models::Configuration empty(Json::object(), "a test");
  for (const EmbeddedFile& file : builtin_families()) {
    if (file.name == "blank.json") continue;
    const Json list = parse_json(file.text, file.name);
    EXPECT_NO_THROW(models::Families().add(list, file.name)) << file.name;
    for (const Json& family : list)
      EXPECT_NO_THROW(models::Families().complete(family, empty)) << family["family"];
  }
}

// tests/stack/test_families.py has the families of transformers.
TEST(ModelFamilies, ThoseThatTransformersLacksAreRead) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {R"({"model_type": "deepseek"})", "I=128, silu, softmax router"},
      {R"({"model_type": "deepseek_vl_v2", "language_config": {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}})",
       "grouped_sigmoid router"},
      {R"({"model_type": "deepseek_v41", "text_config": {}})", "silu_clamp, deepseek_v4 router"},
      {R"({"model_type": "deepseek_ref", "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}})",
       "fp8_block"},
      {R"({"model_type": "bailing_moe", "score_function": "sigmoid", "moe_router_enable_expert_bias": true})",
       "grouped_sigmoid router"},
      {R"({"model_type": "pangu_ultra_moe"})", "grouped_max router"},
      {R"({"model_type": "step3_text", "num_experts": null, "moe_num_experts": 6, "moe_top_k": 2, "moe_layers_enum": "2,3"})",
       "E=6 k=2"},
      {R"({"model_type": "step5", "share_expert_dim": 64, "swiglu_limits": [0, 0, 0, 7]})",
       "silu_then_clamp"},
      {R"({"model_type": "kimi_k3", "text_config": {"model_type": "kimi_linear", "routed_expert_hidden_size": 64,
           "latent_moe_use_norm": true, "hidden_act": "situ", "activation_situ_beta": 4}})",
       "latent 64, soft-capped silu"},
      {R"({"model_type": null, "architectures": ["LongcatFlashForCausalLM"]})", "identity experts"},
      {R"({"model_type": null, "hidden_dim": 96, "moe": {"num_experts": 4, "num_experts_per_tok": 1}})",
       "E=4 k=1 H=256 I=96"},
      {R"({"model_type": null, "moe": {"num_experts": 4, "num_experts_per_tok": 1, "expert_hidden_dim": 32, "num_shared_experts": 1},
           "quantization": {"qformat_weight": "fp8_e4m3", "qscheme_act": "TENSOR"}})",
       "I=32, silu, softmax router, fp8"},
  };
  for (const auto& [changes, expected] : rows)
    EXPECT_PRED_FORMAT2(testing::IsSubstring, expected,
                        summary_of(ModelFolder(json_of(changes)).read().layer));
}

// Saved records hold models by these names, which an earlier release printed.
TEST(ModelFamilies, NamesStayAsTheyWere) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {R"({})", "qwen3_moe-dc986f58"},
      {R"({"model_type": "deepseek_v3", "n_group": 2, "topk_group": 1, "routed_scaling_factor": 2.827,
           "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0"}})",
       "deepseek_v3-3dff44b1"},
      {R"({"model_type": "gpt_oss", "intermediate_size": 128,
           "quantization_config": {"quant_method": "mxfp4"}})",
       "gpt_oss-ad0d3ec5"},
      {R"({"model_type": "gemma4_text"})", "gemma4_text-6cf34abb"},
      {R"({"quantization_config": {"quant_method": "awq", "group_size": 64}})", "qwen3_moe-84ac530d"},
      {R"({"torch_dtype": "float16"})", "qwen3_moe-23686613"},
  };
  for (const auto& [changes, name] : rows)
    EXPECT_EQ(ModelFolder(json_of(changes)).read().name, name) << changes;
}

TEST(ModelFamilies, AnotherRouterOrActivationGetsNoCasesOfOurs) {
  for (const char* changes :
       {R"({"model_type": "nemotron_h"})", R"({"model_type": "phimoe", "intermediate_size": 128})",
        R"({"model_type": "deepseek_v2", "routed_scaling_factor": 16})", R"({"model_type": "ernie4_5_moe"})",
        R"({"model_type": "gpt_oss", "intermediate_size": 128, "swiglu_alpha": 1.5})",
        R"({"model_type": "kolibri1"})"}) {
    const Model model = ModelFolder(json_of(changes)).read();
    EXPECT_NE(model.beyond_our_kernels, "") << changes;
    EXPECT_EQ(presets_and(model).size(), model_presets().size()) << changes;
  }
  const Model llama =
      ModelFolder(json_of(R"({"model_type": "llama4_text", "intermediate_size": 128})")).read();
  EXPECT_EQ(llama.beyond_our_kernels, "");
  EXPECT_TRUE(llama.experts.weight_on_input);
  EXPECT_EQ(llama.router,
            (RouterShape{.kind = RouterKind::grouped_max, .top_k = 2, .experts = 8, .renormalize = false}));
}

TEST(ModelFamilies, WhatIsNotCertainIsRefusedByItsKey) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {R"({"num_local_experts": 4})", "num_experts is 8 but num_local_experts is 4"},
      {R"({"moe_intermediate_size": null, "intermediate_size": 512})", "it has no moe_intermediate_size"},
      {R"({"model_type": "deepseek_v2", "norm_topk_prob": true})", "norm_topk_prob is true"},
      {R"({"model_type": "glm4_moe", "scoring_func": "softmax"})", "scoring_func is \"softmax\""},
      {R"({"model_type": "glm4_moe", "routed_scaling_factor": -1})", "routed_scaling_factor must be"},
      {R"({"model_type": "novel", "num_experts": null, "ffn": {"moe_num_experts": 4}})",
       "ffn.moe_num_experts shows"},
      {R"({"mlp_layer_types": ["dense", "dense", "dense", "dense"]})", "a dense model"},
  };
  for (const auto& [changes, cause] : rows)
    EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, refusal_of(ModelFolder(json_of(changes)).root));
}

TEST(ModelFamilies, AUsersFileCarriesOrPointsToItsConfiguration) {
  const ModelFolder folder(json_of(R"({"model_type": "novel", "active": 3})"));
  Json family =
      json_of(R"({"family": "mine", "extends": "common", "top_k": "$active", "tensors": {"block": "moe"}})");
  const auto read_from = [&](const std::string& name) {
    return find_model(folder.add(name, dump_json(family)));
  };
  EXPECT_EQ(read_from("beside.json").layer.router.top_k, 3);
  family["config"] = "..";
  EXPECT_EQ(block_tensors(read_from("below/pointing.json").layer, 1).front().name,
            "model.layers.1.moe.gate.weight");
  family["config"] = {{"active", 1}, {"num_experts", 2}, {"hidden_size", 32}, {"moe_intermediate_size", 16}};
  EXPECT_EQ(summary_of(read_from("carrying.json").layer), "E=2 k=1 H=32 I=16, silu, softmax router, bf16");

  EXPECT_NE(refusal_of(folder.root), "");
  family.erase("config");
  folder.add("fmoe-family.json", dump_json(family));
  EXPECT_EQ(folder.read().layer.router.top_k, 3);
}

TEST(ModelFamilies, AFaultInAUsersFileIsNamed) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {R"("router": {"renormalise": true})", "the key router.renormalise is unknown"},
      {R"("variants": [{"when": {"a": 1}, "scale": 2}])", "the key variants.scale is unknown"},
      {R"("router": "sigmoid")", "router must be an object"},
      {R"("router": {"scoring": "tanh"})", "'tanh' is unknown"},
      {R"("norms": {"middle": {}})", "'middle' is unknown"},
      {R"("extends": "mine")", "extends mine"},
      {R"("top_k": "$a", "defaults": {"a": "$a"})", "a must be a whole number"},
      {R"("tensors": {"gate": "{expret}"})", "{expret}"},
      {R"("config": "absent.json")", "absent.json"},
  };
  for (const auto& [keys, cause] : rows) {
    const ModelFolder folder;
    Json family = {{"family", "mine"}, {"extends", "common"}};
    family.update(json_of("{" + keys + "}"));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, cause,
                        refusal_of(folder.add("family.json", dump_json(family))));
  }
}

}  // namespace
}  // namespace fmoe
