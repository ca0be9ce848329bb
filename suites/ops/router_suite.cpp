#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/random.hpp"
#include "kernels/router.hpp"
#include "reference/router.hpp"
#include "suites/suite.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(RouterShape, kind, tokens, top_k, experts, renormalize, groups, top_groups, scale,
                 vocabulary, padded)

namespace {

constexpr const char* kOp = "router";
// The rows of a hash router's table, where its id gives none.
constexpr int kUsualVocabulary = 50;

// Input sets take these in turn.
enum class Logits { normal, ties, wide, offset };
constexpr int kLogitKinds = 4;

bool takes_bias(const RouterShape& shape) {
  return shape.kind == RouterKind::grouped_sigmoid || shape.kind == RouterKind::deepseek_v4;
}

std::vector<float> draw_logits(const RouterShape& shape, Logits kind, Random& random) {
  // A softmax ignores a shift, and overflows on one unless it subtracts its maximum. The others would
  // saturate.
  const float shift = is_softmax(shape.kind) ? 200 : 8;
  std::vector<float> logits;
  for (int token = 0; token < shape.tokens; ++token) {
    const float offset = kind == Logits::offset ? random.sign() * shift : 0;
    // With no level above zero, +0 and -0 compete for the top.
    const int highest_level = token % 3;
    for (int expert = 0; expert < shape.experts; ++expert) {
      if (kind == Logits::ties) {
        const auto level = static_cast<float>(random.between(-2, highest_level));
        logits.push_back(level == 0 ? std::copysign(0.0F, random.sign()) : level);
      } else {
        logits.push_back(offset + random.bell() * (kind == Logits::wide ? 12.0F : 1.5F));
      }
    }
  }
  return logits;
}

std::vector<int32_t> draw_table(const RouterShape& shape, Random& random) {
  std::vector<int32_t> experts(shape.experts);
  std::iota(experts.begin(), experts.end(), 0);
  std::vector<int32_t> table;
  for (int row = 0; row < shape.vocabulary; ++row) {
    random.shuffle(std::span(experts));
    table.insert(table.end(), experts.begin(), experts.begin() + shape.top_k);
  }
  return table;
}

std::vector<TensorSpec> input_specs(const RouterShape& shape) {
  std::vector<TensorSpec> specs = {{"logits", DType::float32, {shape.tokens, shape.experts}}};
  if (takes_bias(shape)) specs.push_back({"bias", DType::float32, {shape.experts}});
  if (shape.kind == RouterKind::gemma4) specs.push_back({"expert_scale", DType::float32, {shape.experts}});
  if (shape.kind == RouterKind::deepseek_v4_hash) {
    specs.push_back({"token_ids", DType::int32, {shape.tokens}});
    specs.push_back({"table", DType::int32, {shape.vocabulary, shape.top_k}});
  }
  if (shape.padded) specs.push_back({"real_tokens", DType::int32, {1}});
  return specs;
}

class RouterTrial final : public Trial {
 public:
  RouterTrial(const RouterShape& shape, uint64_t seed) : m_shape(shape), m_random(seed) {
    for (int set = 0; set < kLogitKinds; ++set) draw_set(static_cast<Logits>(set));
  }

  std::optional<std::string> judge(size_t set, const Tensors& outputs,
                                   reference::Rounding rounding) override {
    return reference::judge_routing(m_shape, m_inputs[set], outputs[0].as<float>(), outputs[1].as<int32_t>(),
                                    rounding);
  }

  ErrorMap locate(size_t set, const Tensors& outputs, reference::Rounding rounding) override {
    std::vector<bool> wrong;
    reference::judge_routing(m_shape, m_inputs[set], outputs[0].as<float>(), outputs[1].as<int32_t>(),
                             rounding, &wrong);
    return draw_errors({"routes", "token", "route", 0, static_cast<size_t>(m_shape.top_k)}, wrong);
  }

 private:
  template <typename T>
  std::span<const T> keep(const std::vector<T>& values) {
    return input_sets.back().emplace_back(Buffer::of(values)).template as<const T>();
  }

  template <typename Draw>
  auto keep_drawn(int count, Draw draw) {
    std::vector<decltype(draw())> values(count);
    std::ranges::generate(values, draw);
    return keep(values);
  }

  // In the order of input_specs.
  void draw_set(Logits kind) {
    input_sets.emplace_back();
    reference::RouterInputs& in = m_inputs.emplace_back();
    in.logits = keep(draw_logits(m_shape, kind, m_random));
    if (takes_bias(m_shape)) {
      // Where every biased score is negative, a router that masks with 0 and not -inf goes wrong.
      const float centre = kind == Logits::offset ? -5 : 0;
      in.bias = keep_drawn(m_shape.experts,
                           [&] { return centre + (kind == Logits::ties ? 0 : 0.2F * m_random.bell()); });
    }
    if (m_shape.kind == RouterKind::gemma4) {
      in.expert_scale = keep_drawn(m_shape.experts, [&] { return 0.5F + m_random.uniform(); });
    }
    if (m_shape.kind == RouterKind::deepseek_v4_hash) {
      in.token_ids = keep_drawn(m_shape.tokens, [&] { return m_random.below(m_shape.vocabulary); });
      in.table = keep(draw_table(m_shape, m_random));
    }
    in.real_tokens = m_shape.tokens;
    if (m_shape.padded) {
      const std::array counts = {std::max(m_shape.tokens - 1, 0), m_shape.tokens / 2, m_shape.tokens, 0};
      in.real_tokens = keep(std::vector{counts.at(static_cast<size_t>(kind))})[0];
    }
  }

  RouterShape m_shape;
  Random m_random;
  std::vector<reference::RouterInputs> m_inputs;
};

Case make_case(const RouterShape& shape, Level level, int calls = 0) {
  std::string parameters =
      fmt::format("kind={},E={},T={},k={}", name_of(shape.kind), shape.experts, shape.tokens, shape.top_k);
  if (shape.groups > 1) parameters += fmt::format(",groups={}of{}", shape.top_groups, shape.groups);
  if (shape.scale != 1) parameters += fmt::format(",scale={}", shape.scale);
  if (!shape.renormalize) parameters += ",renormalize=no";
  if (shape.padded) parameters += ",padded=yes";
  if (shape.vocabulary > 0 && shape.vocabulary != kUsualVocabulary)
    parameters += fmt::format(",vocabulary={}", shape.vocabulary);
  return {.op = kOp,
          .parameters = parameters + print_calls(calls),
          .level = level,
          .calls = calls,
          .shape = shape,
          .signature = {.inputs = input_specs(shape),
                        .outputs = {{"weights", DType::float32, {shape.tokens, shape.top_k}},
                                    {"ids", DType::int32, {shape.tokens, shape.top_k}}}},
          .prepare = [=](uint64_t seed, const std::string& name) {
            return std::make_unique<RouterTrial>(shape, derive_seed(seed, name));
          }};
}

// "groups=4of8" keeps the best four of eight.
void parse_groups(const Parameters& p, RouterShape& shape) {
  const std::string& text = p.text("groups");
  const int64_t kept = leading_integer(text).value_or(0);
  const int64_t groups = leading_integer(text.substr(text.find('f') + 1)).value_or(0);
  p.require(text == fmt::format("{}of{}", kept, groups) && kept >= 1 && kept <= groups, "groups",
            "must say how many are kept of how many, such as 4of8");
  p.require(shape.experts % groups == 0 && (groups == 1 || groups < shape.experts), "groups",
            "must divide E, with at least two experts in each");
  p.require(shape.experts / groups * kept >= shape.top_k, "groups", "must keep at least k experts");
  shape.groups = static_cast<int>(groups);
  shape.top_groups = static_cast<int>(kept);
}

Case parse_router(const std::string& parameters) {
  using enum RouterKind;
  const Parameters p(
      parameters, {"kind", "E", "T", "k", "groups", "scale", "renormalize", "padded", "vocabulary", "calls"});
  RouterShape shape{.kind = p.choice<RouterKind>("kind"),
                    .tokens = p.integer("T", 0, kMostCaseTokens),
                    .top_k = p.integer("k", 1, 1024),
                    .experts = p.integer("E", 1, kMostCaseExperts),
                    .renormalize = !p.is_set("renormalize", "no"),
                    .padded = p.is_set("padded", "yes")};
  p.require(shape.top_k <= shape.experts, "k", "must be at most E");
  Parameters::require_at_most("T*max(E,64)", 1.0 * shape.tokens * std::max(shape.experts, 64), 1 << 27);
  const auto only_if = [&](bool is_taken, const char* name) {
    p.require(is_taken || !p.has(name), name, "is not for kind=" + name_of(shape.kind));
    return p.has(name);
  };
  const bool grouped = shape.kind == grouped_sigmoid || shape.kind == grouped_max;
  only_if(grouped || shape.kind == softmax, "renormalize");
  if (only_if(grouped, "groups")) parse_groups(p, shape);
  if (only_if(!is_softmax(shape.kind), "scale")) shape.scale = p.number("scale", 0.001F, 65536);
  if (shape.kind == deepseek_v4_hash) shape.vocabulary = kUsualVocabulary;
  if (only_if(shape.kind == deepseek_v4_hash, "vocabulary"))
    shape.vocabulary = p.integer("vocabulary", 1, 1 << 18);
  return make_case(shape, Level::standard, parse_calls(p));
}

std::vector<Case> cases(const std::vector<Model>& models) {
  using enum RouterKind;
  std::vector<Case> all;
  const auto add = [&](Level level, std::initializer_list<RouterShape> shapes) {
    for (const RouterShape& shape : shapes) all.push_back(make_case(shape, level));
  };
  const std::initializer_list<RouterShape> routers = {
      {.kind = softmax, .tokens = 9, .top_k = 8, .experts = 128},
      {.kind = softmax, .tokens = 9, .top_k = 2, .experts = 8, .renormalize = false, .padded = true},
      {.kind = gpt_oss, .tokens = 9, .top_k = 4, .experts = 32},
      {.kind = gemma4, .tokens = 9, .top_k = 8, .experts = 128},
      {.kind = grouped_sigmoid,
       .tokens = 9,
       .top_k = 8,
       .experts = 256,
       .groups = 8,
       .top_groups = 4,
       .scale = 2.5F},
      {.kind = grouped_max, .tokens = 9, .top_k = 6, .experts = 160, .groups = 8, .top_groups = 3},
      {.kind = deepseek_v4, .tokens = 9, .top_k = 6, .experts = 256, .scale = 1.5F},
      {.kind = deepseek_v4_hash,
       .tokens = 9,
       .top_k = 6,
       .experts = 256,
       .scale = 1.5F,
       .vocabulary = kUsualVocabulary},
  };
  add(Level::quick, routers);
  all.front().fresh_processes = true;
  // Engines have a kernel of their own for a sigmoid with no groups.
  add(Level::quick, {{.kind = grouped_sigmoid, .tokens = 9, .top_k = 8, .experts = 128}});
  for (RouterShape shape : routers) {
    for (const int tokens : {1, 131}) {
      shape.tokens = tokens;
      add(Level::standard, {shape});
    }
    shape.tokens = 2;
    all.push_back(make_case(shape, Level::standard, kEnduranceCalls));
    shape.tokens = 16384;
    add(Level::deep, {shape});
    all.back().reach = Reach::gpu;
  }
  add(Level::standard,
      {
          {.kind = softmax, .tokens = 0, .top_k = 8, .experts = 128},
          {.kind = softmax, .tokens = 3, .top_k = 1, .experts = 1},
          {.kind = softmax, .tokens = 5, .top_k = 8, .experts = 8},
          {.kind = softmax, .tokens = 70, .top_k = 10, .experts = 512, .padded = true},
          {.kind = softmax, .tokens = 7, .top_k = 6, .experts = 65, .renormalize = false},
          {.kind = softmax, .tokens = 5, .top_k = 32, .experts = 1024},
          {.kind = softmax, .tokens = 5, .top_k = 8, .experts = 1025},
          {.kind = softmax, .tokens = 3, .top_k = 8, .experts = 4096, .renormalize = false},
          {.kind = gpt_oss, .tokens = 0, .top_k = 4, .experts = 32},
          {.kind = gpt_oss, .tokens = 7, .top_k = 3, .experts = 33},
          {.kind = gpt_oss, .tokens = 7, .top_k = 4, .experts = 4},
          {.kind = gemma4, .tokens = 7, .top_k = 10, .experts = 200},
          {.kind = grouped_sigmoid,
           .tokens = 20,
           .top_k = 8,
           .experts = 384,
           .renormalize = false,
           .padded = true},
          {.kind = grouped_sigmoid, .tokens = 20, .top_k = 4, .experts = 64, .groups = 32, .top_groups = 2},
          {.kind = grouped_sigmoid, .tokens = 20, .top_k = 3, .experts = 60, .groups = 5, .top_groups = 1},
          {.kind = deepseek_v4, .tokens = 20, .top_k = 6, .experts = 384, .scale = 1.5F, .padded = true},
      });
  add_batch_sizes(
      128,
      [](int tokens) {
        return make_case({.kind = softmax, .tokens = tokens, .top_k = 4, .experts = 60}, Level::standard);
      },
      all);
  for (const Model& model : models) {
    RouterShape shape = model.router;
    shape.tokens = 131;
    add(Level::standard, {shape});
    all.back().models = {model.name};
  }
  return all;
}

std::vector<Benchmark> benchmarks(const std::optional<Model>& model) {
  RouterShape shape = benchmark_model(model).router;
  std::vector<Benchmark> all;
  for (const int tokens : {1, 128, 4096}) {
    shape.tokens = tokens;
    const Case test = make_case(shape, Level::deep);
    all.push_back({.test = test, .tokens = tokens, .bytes = 1.0 * test.signature.bytes()});
  }
  return all;
}

RouterBuffers buffers(const Addresses& at) {
  return {at.get<float>("logits"),      at.get<float>("bias"),    at.get<float>("expert_scale"),
          at.get<int32_t>("token_ids"), at.get<int32_t>("table"), at.get<int32_t>("real_tokens"),
          at.get<float>("weights"),     at.get<int32_t>("ids")};
}

}  // namespace

Suite router_suite() {
  return {.op = kOp,
          .description =
              "Chooses each token's experts and weights. Any tied choice is right; weights are within 2^-15.",
          .cases = cases,
          .parse = parse_router,
          .paths = {own_path(kOp, kRouterTuned, buffers), own_path(kOp, kRouterPortable, buffers)},
          .benchmarks = benchmarks};
}

}  // namespace fmoe
