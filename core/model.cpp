#include "core/model.hpp"

#include "core/error.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

Model preset(std::string name, std::string format, ExpertsShape experts, RouterShape router = {}) {
  router.experts = experts.experts;
  router.top_k = experts.top_k;
  return {std::move(name), router, experts, std::move(format)};
}

Model gpt_oss_preset(std::string name, int experts) {
  return preset(std::move(name), "mxfp4",
                {.top_k = 4,
                 .experts = experts,
                 .hidden = 2880,
                 .intermediate = 2880,
                 .activation = Activation::gpt_oss_swiglu},
                {.kind = RouterKind::gpt_oss});
}

}  // namespace

const std::vector<Model>& model_presets() {
  using enum RouterKind;
  static const std::vector<Model> presets = {
      preset("qwen3-30b-a3b", "bf16", {.top_k = 8, .experts = 128, .hidden = 2048, .intermediate = 768}),
      preset("qwen3.5-35b-a3b", "bf16", {.top_k = 8, .experts = 256, .hidden = 2048, .intermediate = 512}),
      preset("qwen3-next-80b-a3b", "bf16",
             {.top_k = 10, .experts = 512, .hidden = 2048, .intermediate = 512}),
      gpt_oss_preset("gpt-oss-20b", 32),
      gpt_oss_preset("gpt-oss-120b", 128),
      preset("mixtral-8x7b", "bf16", {.top_k = 2, .experts = 8, .hidden = 4096, .intermediate = 14336}),
      preset("deepseek-v3", "fp8_block", {.top_k = 8, .experts = 256, .hidden = 7168, .intermediate = 2048},
             {.kind = grouped_sigmoid, .groups = 8, .top_groups = 4, .scale = 2.5F}),
      preset("kimi-k2.5", "int4", {.top_k = 8, .experts = 384, .hidden = 7168, .intermediate = 2048},
             {.kind = grouped_sigmoid, .scale = 2.827F}),
      preset("deepseek-v4-flash", "ds_fp4",
             {.top_k = 6,
              .experts = 256,
              .hidden = 4096,
              .intermediate = 2048,
              .activation = Activation::silu_clamp,
              .limit = 10},
             {.kind = deepseek_v4, .scale = 1.5F}),
      preset("glm-4.5", "bf16", {.top_k = 8, .experts = 160, .hidden = 5120, .intermediate = 1536},
             {.kind = grouped_sigmoid, .scale = 2.5F}),
      preset("gemma-4-26b-a4b", "bf16",
             {.top_k = 8,
              .experts = 128,
              .hidden = 2816,
              .intermediate = 704,
              .activation = Activation::gelu_tanh},
             {.kind = gemma4}),
  };
  return presets;
}

const Model& find_model(const std::string& name) {
  std::vector<std::string> names;
  for (const Model& model : model_presets()) {
    if (model.name == lower(name)) return model;
    names.push_back(model.name);
  }
  throw UsageError("unknown model '" + name + "'; the presets are " + join(names, ", "));
}

}  // namespace fmoe
