#include "spec/model.hpp"

#include "core/error.hpp"
#include "core/names.hpp"
#include "core/text.hpp"
#include "spec/model_config.hpp"

namespace fmoe {
namespace {

std::vector<Model> make_presets() {
  using enum RouterKind;
  const Format bf16 = Format::bf16, mxfp4 = Format::mxfp4, ds_fp4 = Format::ds_fp4, q4_0 = Format::q4_0,
               nvfp4 = Format::nvfp4, fp8_block = Format::fp8_block;
  std::vector<Model> all;
  // The first format is the plain name's. The others get a suffix.
  const auto add = [&](std::initializer_list<const char*> names, int layers,
                       const std::vector<Format>& formats, ExpertsShape experts, RouterShape router = {}) {
    router.experts = experts.experts;
    router.top_k = experts.top_k;
    for (const std::string name : names) {
      for (const Format format : formats) {
        experts.format = format;
        const std::string suffix =
            format == formats.front() ? "" : "-" + (format == fp8_block ? "fp8" : name_of(format));
        all.push_back({.name = name + suffix, .layers = layers, .router = router, .experts = experts});
        all.back().layer.storage.label = name_of(format);
      }
    }
  };
  add({"qwen3-30b-a3b"}, 48, {bf16}, {.top_k = 8, .experts = 128, .hidden = 2048, .intermediate = 768});
  add({"qwen3.5-35b-a3b", "qwen3.6-35b-a3b"}, 40, {bf16, fp8_block, nvfp4},
      {.top_k = 8, .experts = 256, .hidden = 2048, .intermediate = 512});
  add({"qwen3-next-80b-a3b"}, 48, {bf16}, {.top_k = 10, .experts = 512, .hidden = 2048, .intermediate = 512});
  for (const auto& [name, experts, layers] :
       {std::tuple("gpt-oss-20b", 32, 24), std::tuple("gpt-oss-120b", 128, 36)}) {
    add({name}, layers, {mxfp4},
        {.top_k = 4,
         .experts = experts,
         .hidden = 2880,
         .intermediate = 2880,
         .activation = Activation::gpt_oss_swiglu},
        {.kind = gpt_oss});
  }
  add({"mixtral-8x7b"}, 32, {bf16}, {.top_k = 2, .experts = 8, .hidden = 4096, .intermediate = 14336});
  add({"deepseek-v3"}, 58, {fp8_block}, {.top_k = 8, .experts = 256, .hidden = 7168, .intermediate = 2048},
      {.kind = grouped_sigmoid, .groups = 8, .top_groups = 4, .scale = 2.5F});
  add({"deepseek-v4-flash"}, 43, {ds_fp4},
      {.top_k = 6,
       .experts = 256,
       .hidden = 4096,
       .intermediate = 2048,
       .activation = Activation::silu_clamp,
       .limit = 10},
      {.kind = deepseek_v4, .scale = 1.5F});
  add({"glm-4.5", "glm-4.7"}, 89, {bf16, nvfp4},
      {.top_k = 8, .experts = 160, .hidden = 5120, .intermediate = 1536},
      {.kind = grouped_sigmoid, .scale = 2.5F});
  add({"gemma-4-26b-a4b"}, 30, {bf16, q4_0, nvfp4},
      {.top_k = 8, .experts = 128, .hidden = 2816, .intermediate = 704, .activation = Activation::gelu_tanh},
      {.kind = gemma4});
  add({"kimi-k2.5"}, 60, {bf16}, {.top_k = 8, .experts = 384, .hidden = 7168, .intermediate = 2048},
      {.kind = grouped_sigmoid, .scale = 2.827F});
  all.back().layer.storage.label = "int4";
  all.back().beyond_our_kernels = "its experts are stored as int4";
  return all;
}

}  // namespace

const std::vector<Model>& model_presets() {
  static const std::vector<Model> presets = make_presets();
  return presets;
}

std::vector<Model> presets_and(const std::optional<Model>& model) {
  std::vector<Model> models = model_presets();
  if (model && std::ranges::count(models, model->name, &Model::name) == 0) models.push_back(*model);
  return models;
}

Model find_model(const std::string& name_or_path) {
  std::error_code ignored;
  // What is on disk comes first: a folder that is named after a preset may hold another quantisation.
  if (std::filesystem::exists(name_or_path, ignored)) {
    Model model = read_model_config(name_or_path);
    for (const Model& preset : model_presets()) {
      if (preset.experts != model.experts || preset.router != model.router ||
          preset.format_name() != model.format_name())
        continue;
      model.name = preset.name;
      if (model.layers == 0) model.layers = preset.layers;
      break;
    }
    return model;
  }
  std::vector<std::string> names;
  for (const Model& model : model_presets()) {
    if (model.name == lower(name_or_path)) return model;
    names.push_back(model.name);
  }
  throw UsageError("unknown model '" + name_or_path + "': it is no file or folder, and the presets are " +
                   join(names, ", "));
}

}  // namespace fmoe
