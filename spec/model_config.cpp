#include "spec/model_config.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/hash.hpp"
#include "core/json.hpp"
#include "core/names.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

using Keys = std::initializer_list<const char*>;

struct Family {
  const char* type;  // A glob over model_type.
  RouterKind router;
  bool renormalize;  // Where the configuration does not say.
};

// Nothing in a configuration says how a model routes, so an unlisted type is unknown.
constexpr Family kFamilies[] = {
    {"qwen2_moe", RouterKind::softmax, false},
    {"qwen3_moe", RouterKind::softmax, false},
    {"qwen3_*_moe*", RouterKind::softmax, true},
    {"qwen3_next", RouterKind::softmax, true},
    {"mixtral", RouterKind::softmax, true},
    {"olmoe", RouterKind::softmax, false},
    {"gpt_oss", RouterKind::gpt_oss, true},
    {"gemma4*", RouterKind::gemma4, true},
    {"deepseek_v3*", RouterKind::grouped_sigmoid, true},
    {"kimi_k2*", RouterKind::grouped_sigmoid, true},
    {"glm4_moe*", RouterKind::grouped_sigmoid, true},
    {"deepseek_v4*", RouterKind::deepseek_v4, true},
};

class ConfigReader {
 public:
  explicit ConfigReader(fs::path file) : m_file(std::move(file)), m_top(read_json(m_file)) {
    if (!m_top.is_object()) fail("it is not a JSON object");
  }

  Model model() const {
    if (count({"num_experts", "num_local_experts", "n_routed_experts"}, 0, 4096, 0) == 0 ||
        !flag("enable_moe_block", true)) {
      fail("it has no routed experts, so it describes a dense model or none");
    }
    // DeepSeek V4's inference/config.json names no type.
    const std::string type =
        text({"model_type"}, find({"moe_inter_dim"}) != nullptr && text({"score_func"}, "") == "sqrtsoftplus"
                                 ? "deepseek_v4"
                                 : "");
    const auto* family =
        std::ranges::find_if(kFamilies, [&](const Family& known) { return glob_match(known.type, type); });
    if (family == std::end(kFamilies)) {
      std::vector<std::string> types;
      for (const Family& known : kFamilies) types.emplace_back(known.type);
      fail(fmt::format("model_type '{}' is unknown, and so is its router; the known types are {}", type,
                       join(types, ", ")));
    }
    Model model{.experts = experts(family->router)};
    model.router = router(*family, model.experts);
    set_format(model);
    const int layers = count({"num_hidden_layers", "n_layers"}, 0, 4096, 0);
    model.layers = std::max(layers - count({"first_k_dense_replace", "n_dense_layers"}, 0, 4096, 0), 0);
    const ExpertsShape& e = model.experts;
    const RouterShape& r = model.router;
    const std::string layer =
        dump_json({e.experts, e.top_k, e.hidden, e.intermediate, e.activation, e.alpha, e.limit, r.kind,
                   r.renormalize, r.groups, r.top_groups, r.scale, model.format_name()});
    model.name = fmt::format("{}-{:.8}", type, digest(layer));
    return model;
  }

 private:
  [[noreturn]] void fail(const std::string& why) const {
    throw UsageError(fmt::format("--model {}: {}", m_file.string(), why));
  }

  // A multimodal model keeps most keys in text_config.
  const Json* find(Keys keys, std::string* found_key = nullptr) const {
    const auto nested = m_top.find("text_config");
    for (const Json* level : {nested == m_top.end() ? &m_top : &*nested, &m_top}) {
      for (const char* key : keys) {
        const auto entry = level->find(key);
        if (entry == level->end() || entry->is_null()) continue;
        if (found_key != nullptr) *found_key = key;
        return &*entry;
      }
    }
    return nullptr;
  }

  template <typename T, typename Accept>
  T value(Keys keys, const std::string& expected, std::optional<T> fallback, Accept accept) const {
    std::string key;
    const Json* found = find(keys, &key);
    if (found == nullptr && !fallback) fail(fmt::format("it has no {}", *keys.begin()));
    if (found == nullptr) return fallback.value_or(T{});
    if (!accept(*found)) fail(fmt::format("{} must be {}, not {:.40}", key, expected, dump_json(*found)));
    return found->get<T>();
  }

  int count(Keys keys, int least, int most, std::optional<int> fallback = std::nullopt) const {
    return value<int>(
        keys, fmt::format("a whole number from {} to {}", least, most), fallback, [&](const Json& json) {
          return json.is_number_integer() && json.get<double>() >= least && json.get<double>() <= most;
        });
  }
  float number(Keys keys, double least, float fallback) const {
    return value<float>(
        keys, fmt::format("a number from {} to 1000", least), fallback, [&](const Json& json) {
          return json.is_number() && json.get<double>() >= least && json.get<double>() <= 1000;
        });
  }
  bool flag(const char* key, bool fallback) const {
    return value<bool>({key}, "true or false", fallback, std::mem_fn(&Json::is_boolean));
  }
  std::string text(Keys keys, const std::string& fallback) const {
    return lower(value<std::string>(keys, "a string", fallback, std::mem_fn(&Json::is_string)));
  }

  ExpertsShape experts(RouterKind router) const {
    constexpr int kMostWidth = 1 << 17;
    ExpertsShape shape{.experts = count({"num_experts", "num_local_experts", "n_routed_experts"}, 1, 4096)};
    shape.top_k = count({"num_experts_per_tok", "top_k_experts", "n_activated_experts", "experts_per_token"},
                        1, std::min(shape.experts, 32));
    shape.hidden = count({"hidden_size", "dim"}, 1, kMostWidth);
    // Where both exist, the last describes the dense layers.
    shape.intermediate =
        count({"moe_intermediate_size", "moe_inter_dim", "intermediate_size"}, 1, kMostWidth);
    const std::string name =
        text({"hidden_act", "hidden_activation"}, router == RouterKind::gemma4 ? "gelu_tanh" : "silu");
    // GPT-OSS calls its clamped activation silu.
    if (router == RouterKind::gpt_oss) {
      shape.activation = Activation::gpt_oss_swiglu;
      shape.limit = number({"swiglu_limit"}, 0.5, 7);
    } else if (router == RouterKind::deepseek_v4 && number({"swiglu_limit"}, 0, 10) > 0) {
      shape.activation = Activation::silu_clamp;
      shape.limit = number({"swiglu_limit"}, 0.5, 10);
    } else if (name == "gelu_tanh" || name == "gelu_pytorch_tanh" || name == "gelu_new") {
      shape.activation = Activation::gelu_tanh;
    } else if (name == "gelu") {
      shape.activation = Activation::gelu;
    } else if (name != "silu" && name != "swish") {
      fail(fmt::format("the activation '{}' is unknown", name));
    }
    return shape;
  }

  RouterShape router(const Family& family, const ExpertsShape& experts) const {
    RouterShape shape{.kind = family.router, .top_k = experts.top_k, .experts = experts.experts};
    const bool grouped = shape.kind == RouterKind::grouped_sigmoid;
    if (grouped || shape.kind == RouterKind::softmax)
      shape.renormalize = flag("norm_topk_prob", family.renormalize);
    if (!grouped && shape.kind != RouterKind::deepseek_v4) return shape;
    const std::string score = grouped ? "sigmoid" : "sqrtsoftplus";
    if (const std::string given = text({"scoring_func", "score_func"}, score); given != score) {
      fail(fmt::format("the scoring function '{}' is unknown for this model type", given));
    }
    shape.scale = number({"routed_scaling_factor", "route_scale"}, 0.001, grouped ? 1 : 1.5F);
    if (!grouped) return shape;
    shape.groups = count({"n_group"}, 1, std::max(shape.experts / 2, 1), 1);
    shape.top_groups = count({"topk_group"}, 1, shape.groups, shape.groups);
    if (shape.experts % shape.groups != 0 || shape.experts / shape.groups * shape.top_groups < shape.top_k) {
      fail("n_group must divide the experts, and topk_group groups must hold enough of them");
    }
    return shape;
  }

  // ModelOpt, GPTQ and AWQ checkpoints may keep it in a file of its own.
  Json quantization() const {
    if (const Json* config = find({"quantization_config", "compression_config", "quantization"}))
      return *config;
    for (const char* name : {"hf_quant_config.json", "quantize_config.json", "quant_config.json"}) {
      if (file_stamp(m_file.parent_path() / name) == "absent") continue;
      const Json json = read_json(m_file.parent_path() / name);
      return json.contains("quantization") ? json["quantization"] : json;
    }
    return nullptr;
  }

  std::string stored_format(RouterKind router) const {
    const Json config = quantization();
    // DeepSeek V4 calls itself fp8, and its experts are FP4 unless it says otherwise.
    const bool has_fp4_experts = router == RouterKind::deepseek_v4 && text({"expert_dtype"}, "fp4") == "fp4";
    if (config.is_null() && has_fp4_experts) return "ds_fp4";
    if (config.is_null()) {
      const std::string type = text({"dtype", "torch_dtype"}, "bf16");
      return type == "bfloat16" ? "bf16" : one_line(type);
    }
    if (!config.is_object()) fail("quantization_config must be an object");
    const auto word = [&](const char* key) {
      return config.contains(key) && config[key].is_string() ? lower(config[key].get<std::string>()) : "";
    };
    const std::string method = word("quant_method");
    if (word("quant_algo").ends_with("nvfp4") || word("format").starts_with("nvfp4") || method == "nvfp4" ||
        method == "modelopt_fp4")
      return "nvfp4";
    if (method == "fp8" && has_fp4_experts) return "ds_fp4";
    if (method == "fp8" && !word("fmt").empty() && word("fmt") != "e4m3")
      return "fp8 " + one_line(word("fmt"));
    if (word("format") == "pack-quantized") return "int4";
    if (method == "fp8")
      return config.value("weight_block_size", Json()) == Json::array({128, 128})
                 ? "fp8_block"
                 : "fp8 without 128 x 128 blocks";
    // Our MXFP4 is GPT-OSS's layout, with its biases.
    if (method == "mxfp4") return router == RouterKind::gpt_oss ? method : "mxfp4 without GPT-OSS's layout";
    const std::string name = join(split(join({method, word("quant_algo"), word("format")}, " "), ' '), " ");
    return name.empty() ? "an unnamed quantisation" : one_line(name);
  }

  void set_format(Model& model) const {
    const std::string stored = stored_format(model.router.kind);
    model.layer.storage.label = stored;
    if (!find_format(stored)) {
      model.beyond_our_kernels = "its experts are stored as " + stored;
      return;
    }
    model.experts.format = from_name<Format>(stored);
    const int multiple = size_multiple(model.experts.format);
    if (model.experts.hidden % multiple != 0 || model.experts.intermediate % multiple != 0) {
      fail(fmt::format("{} needs H and I to be multiples of {}, not {} and {}", stored, multiple,
                       model.experts.hidden, model.experts.intermediate));
    }
  }

  fs::path m_file;
  Json m_top;
};

}  // namespace

Model read_model_config(const fs::path& path) {
  std::error_code ignored;
  if (lower(path.extension().string()) == ".gguf") {
    throw UsageError(fmt::format(
        "--model {}: a GGUF file has no config.json; use a -q4_0 preset (see: list models)", path.string()));
  }
  if (!fs::is_directory(path, ignored)) return ConfigReader(path).model();
  for (const char* name : {"config.json", "inference/config.json"}) {
    if (fs::exists(path / name, ignored)) return ConfigReader(path / name).model();
  }
  throw UsageError(fmt::format("--model {}: the folder has no config.json", path.string()));
}

}  // namespace fmoe
