#include "kernels/router.hpp"
#include "suites/ops/router_case.hpp"
#include "suites/suite.hpp"
#include "suites/sweep.hpp"

namespace fmoe {
namespace {

// Nothing where the contract has no such router.
std::optional<RouterShape> swept_router(const SweepPoint& p) {
  using enum RouterKind;
  RouterShape shape{.kind = static_cast<RouterKind>(p[2]), .tokens = p[1], .top_k = p[3], .experts = p[0]};
  const bool grouped = shape.kind == grouped_sigmoid || shape.kind == grouped_max;
  shape.groups = p[4];
  shape.top_groups = ceil_div(shape.groups, 2);
  const int group_size = shape.experts / shape.groups;
  if (shape.groups > 1 && (!grouped || shape.experts % shape.groups != 0 || group_size < 2))
    return std::nullopt;
  if (shape.top_k > group_size * shape.top_groups) return std::nullopt;
  if (shape.kind == deepseek_v4_hash) shape.vocabulary = kUsualVocabulary;
  return shape;
}

std::vector<SweepPoint> router_pairs() {
  using enum RouterKind;
  const auto band = [](RouterKind a, RouterKind b) { return Band{static_cast<int>(a), static_cast<int>(b)}; };
  const Axis kinds = {band(softmax, softmax), band(gpt_oss, gemma4), band(grouped_sigmoid, grouped_max),
                      band(deepseek_v4, deepseek_v4_hash)};
  const Axis groups = {{1}, {2, 3, 4, 8}};
  const Axis nonfinite = {{0}, {1}};
  return cover_pairs({expert_axis(), token_axis(), kinds, top_k_axis(), groups, nonfinite},
                     [](const SweepPoint& point) -> std::optional<double> {
                       const std::optional<RouterShape> shape = swept_router(point);
                       if (!shape) return std::nullopt;
                       const double scores = 1.0 * shape->tokens * (shape->experts + 4 * shape->top_k);
                       return scores <= 8e5 ? std::optional(scores) : std::nullopt;
                     });
}

// `routers` has one of each kind.
void add_router_sweep(std::span<const RouterShape> routers, std::vector<Case>& all) {
  using enum RouterKind;
  const auto add = [&](const RouterShape& shape, bool nonfinite, Audience audience) {
    const bool is_small = shape.tokens * (shape.experts + 64 * shape.top_k) <= 8000;
    add_unless_listed(router_case(shape, Level::standard, {.nonfinite = nonfinite}),
                      is_small ? Reach::everywhere : Reach::gpu, audience, all);
  };
  for (RouterShape shape : routers) {
    add(shape, true, Audience::all);
    shape.tokens = 1031;
    add(shape, false, Audience::all);
  }
  add({.kind = softmax, .tokens = 21, .top_k = 4, .experts = 60}, true, Audience::all);
  add({.kind = softmax, .tokens = 16411, .top_k = 4, .experts = 60}, false, Audience::all);
  add({.kind = grouped_sigmoid, .tokens = 4, .top_k = 22, .experts = 512, .scale = 5}, false, Audience::all);
  add({.kind = softmax, .tokens = 70001, .top_k = 2, .experts = 6, .padded = true}, false,
      Audience::not_engines);
  for (const SweepPoint& point : router_pairs())
    add(swept_router(point).value(), point[5] == 1, Audience::not_engines);
  // Every top-k, each at another count of experts.
  for (int top_k = 1; top_k <= 32; ++top_k)
    add({.kind = softmax, .tokens = 3, .top_k = top_k, .experts = 8 * top_k}, false, Audience::not_engines);
}

std::vector<Case> router_cases(const std::vector<Model>& models) {
  using enum RouterKind;
  std::vector<Case> all;
  const auto add = [&](Level level, std::initializer_list<RouterShape> shapes) {
    for (const RouterShape& shape : shapes) all.push_back(router_case(shape, level));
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
    all.push_back(router_case(shape, Level::standard, {.calls = kEnduranceCalls}));
    shape.tokens = 16384;
    add(Level::deep, {shape});
    all.back().reach = Reach::gpu;
  }
  add(Level::standard,
      {
          // The one long batch that is cheap enough to emulate.
          {.kind = softmax, .tokens = 1027, .top_k = 2, .experts = 6},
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
        return router_case({.kind = softmax, .tokens = tokens, .top_k = 4, .experts = 60}, Level::standard);
      },
      all);
  add_router_sweep(routers, all);
  for (const Model& model : models) {
    RouterShape shape = model.router;
    shape.tokens = 131;
    add(Level::standard, {shape});
    all.back().models = {model.name};
  }
  return all;
}

std::vector<Benchmark> router_benchmarks(const std::optional<Model>& model) {
  RouterShape shape = benchmark_model(model).router;
  std::vector<Benchmark> all;
  for (const int tokens : {1, 128, 4096}) {
    shape.tokens = tokens;
    const Case test = router_case(shape, Level::deep);
    all.push_back({.test = test, .tokens = tokens, .bytes = 1.0 * test.signature.bytes()});
  }
  return all;
}

RouterBuffers router_buffers(const Addresses& at) {
  return {at.get<float>("logits"),      at.get<float>("bias"),    at.get<float>("expert_scale"),
          at.get<int32_t>("token_ids"), at.get<int32_t>("table"), at.get<int32_t>("real_tokens"),
          at.get<float>("weights"),     at.get<int32_t>("ids")};
}

}  // namespace

Suite router_suite() {
  return {.op = kRouterOp,
          .description =
              "Chooses each token's experts and weights. Any tied choice is right; weights are within 2^-15.",
          .cases = router_cases,
          .parse = parse_router,
          .paths = {own_path(kRouterOp, kRouterTuned, router_buffers),
                    own_path(kRouterOp, kRouterPortable, router_buffers)},
          .benchmarks = router_benchmarks};
}

}  // namespace fmoe
