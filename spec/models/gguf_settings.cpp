#include "spec/models/gguf_settings.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "spec/model.hpp"

namespace fmoe::models {
namespace {

constexpr int kMostGgufExperts = 4096;
constexpr int kMostGgufRoutes = 32;
constexpr double kLargestGgufScale = 1000;

// llama.cpp fixes some of a router in each architecture's code, and reads the rest from the file.
struct GgufArchitecture {
  std::string_view names;
  std::optional<Scoring> scoring;  // Where it is also read, for a file that has no expert_gating_func.
  bool reads_scoring = false;
  std::optional<bool> renormalize;  // Otherwise by expert_weights_norm.
  bool reads_scale = false;
  bool selects_on_logits = false;
  bool weight_on_input = false;
  LayerActivation activation = {};
  std::string_view beside_block = {};
};

constexpr GgufArchitecture kGgufArchitectures[] = {
    {.names = "llama mistral3 qwen3moe qwen3vlmoe qwen3next qwen35moe granitemoe granitehybrid dbrx phimoe "
              "ernie4_5-moe hunyuan-moe",
     .scoring = Scoring::softmax,
     .renormalize = true},
    {.names = "qwen2moe olmoe jamba llada-moe", .scoring = Scoring::softmax, .renormalize = false},
    {.names = "deepseek", .scoring = Scoring::softmax, .renormalize = false, .reads_scale = true},
    // Its dense layer has another input than the experts do.
    {.names = "arctic",
     .scoring = Scoring::softmax,
     .renormalize = true,
     .beside_block = "ffn_norm_exps.weight ffn_gate.weight ffn_up.weight ffn_down.weight"},
    {.names = "bailingmoe", .scoring = Scoring::softmax, .reads_scale = true},
    {.names = "deepseek2 deepseek2-ocr mistral4",
     .scoring = Scoring::softmax,
     .reads_scoring = true,
     .reads_scale = true},
    {.names = "glm4moe glm-dsa afmoe",
     .scoring = Scoring::sigmoid,
     .reads_scoring = true,
     .reads_scale = true},
    {.names = "bailingmoe2 dots1 exaone-moe", .reads_scoring = true, .reads_scale = true},
    {.names = "minimax-m2 lfm2moe", .reads_scoring = true, .renormalize = true},
    {.names = "kimi-linear", .reads_scoring = true, .renormalize = true, .reads_scale = true},
    {.names = "mimo2", .scoring = Scoring::sigmoid, .renormalize = true},
    {.names = "nemotron_h_moe",
     .scoring = Scoring::sigmoid,
     .reads_scale = true,
     .activation = {.curve = Curve::relu2, .gated = false}},
    {.names = "llama4",
     .scoring = Scoring::sigmoid,
     .renormalize = false,
     .selects_on_logits = true,
     .weight_on_input = true},
    // The second is ollama's name.
    {.names = "gpt-oss gptoss",
     .scoring = Scoring::softmax,
     .renormalize = true,
     .selects_on_logits = true,
     .activation = {.alpha = 1.702, .limit = 7, .up_offset = 1}}};

// Those that start with the architecture's name.
class GgufKeys {
 public:
  GgufKeys(const Json& values, const std::string& architecture)
      : m_values(values), m_prefix(architecture + ".") {}

  Json find(const std::string& key, const Json& absent) const {
    return m_values.value(m_prefix + key, absent);
  }

  [[noreturn]] void fail(const std::string& key, const std::string& expected) const {
    const Json value = find(key, nullptr);
    const std::string stated = value.is_array() ? "a list" : dump_json(value).substr(0, 40);
    throw BadGguf(one_line(value.is_null()
                               ? fmt::format("it has no {}{}", m_prefix, key)
                               : fmt::format("{}{} must be {}, not {}", m_prefix, key, expected, stated)));
  }

  int count(const std::string& key, int least, int most, const Json& absent = nullptr) const {
    const Json value = find(key, absent);
    if (!value.is_number_integer() || value.get<double>() < least || value.get<double>() > most)
      fail(key, fmt::format("from {} to {}", least, most));
    return value;
  }

 private:
  const Json& m_values;
  std::string m_prefix;
};

Scoring gguf_scoring(const GgufKeys& keys, const GgufArchitecture& architecture) {
  const Json stated = architecture.reads_scoring ? keys.find("expert_gating_func", 0) : Json(0);
  if (stated == 1) return Scoring::softmax;
  if (stated == 2) return Scoring::sigmoid;
  if (stated != 0 || !architecture.scoring) keys.fail("expert_gating_func", "1 for softmax or 2 for sigmoid");
  // llama.cpp knows GLM-4.7-Flash, whose first files lack the key, by the size of its vocabulary.
  constexpr int kGlmVocabulary = 154880;
  const bool is_glm = architecture.reads_scoring && keys.find("vocab_size", 0) == kGlmVocabulary;
  return is_glm ? Scoring::sigmoid : *architecture.scoring;
}

bool gguf_renormalizes(const GgufKeys& keys) {
  const Json stated = keys.find("expert_weights_norm", false);
  if (!stated.is_boolean()) keys.fail("expert_weights_norm", "true or false");
  return stated;
}

double gguf_route_scale(const GgufKeys& keys) {
  const Json stated = keys.find("expert_weights_scale", 0);
  const double scale = stated.is_number() ? stated.get<double>() : -1;
  if (scale == 0) return 1;
  if (scale >= 1 / kLargestGgufScale && scale <= kLargestGgufScale) return scale;
  keys.fail("expert_weights_scale", fmt::format("from {} to {}", 1 / kLargestGgufScale, kLargestGgufScale));
}

LayerRouter gguf_router(const GgufKeys& keys, const GgufArchitecture& architecture, int experts) {
  LayerRouter router{
      .top_k = keys.count("expert_used_count", 1, std::min(experts, kMostGgufRoutes)),
      .scoring = gguf_scoring(keys, architecture),
      .selects_on_logits = architecture.selects_on_logits,
      .groups = std::max(keys.count("expert_group_count", 0, std::max(experts / 2, 1), 1), 1),
      .renormalize = architecture.renormalize ? *architecture.renormalize : gguf_renormalizes(keys),
      .scale = architecture.reads_scale ? gguf_route_scale(keys) : 1,
      .weight_on_input = architecture.weight_on_input};
  if (router.groups == 1) return router;
  if (experts % router.groups != 0) keys.fail("expert_group_count", fmt::format("a divisor of {}", experts));
  const int group = experts / router.groups;
  router.top_groups =
      keys.count("expert_group_used_count", (router.top_k + group - 1) / group, router.groups);
  return router;
}

}  // namespace

GgufSettings read_gguf_settings(const Json& values) {
  const std::string name = text_at(values, "/general.architecture");
  if (name.empty()) throw BadGguf("it has no general.architecture");
  const GgufKeys keys(values, name);
  const int experts = keys.count("expert_count", 0, kMostGgufExperts, 0);
  if (experts == 0) throw DenseModel("it has no routed experts, so it holds a dense model or none");
  GgufSettings settings{name, experts, keys.count("embedding_length", 1, kMostGgufWidth)};
  for (const GgufArchitecture& architecture : kGgufArchitectures) {
    if (!contains(split(architecture.names, ' '), name)) continue;
    // The layers that predict further tokens may be in a file of their own.
    settings.least_layers = keys.count("block_count", 0, kMostGgufLayers, 0) -
                            keys.count("nextn_predict_layers", 0, kMostGgufLayers, 0);
    settings.router = gguf_router(keys, architecture, experts);
    settings.activation = architecture.activation;
    settings.beside_block = split(architecture.beside_block, ' ');
  }
  return settings;
}

}  // namespace fmoe::models
