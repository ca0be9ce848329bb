// Right kernels raise no alarm. Each repeat under --gtest_repeat goes on to new seeds.

#include <set>

#include <gtest/gtest.h>

#include "core/text.hpp"
#include "harness/plan.hpp"
#include "modelled_experts.hpp"
#include "suites/arithmetic.hpp"
#include "suites/catalog.hpp"
#include "suites/ops/layer_case.hpp"
#include "suites/ops/packed_data.hpp"
#include "suites/ops/router_case.hpp"

namespace fmoe::reference {
namespace {

// What the judge says first of the modelled kernel, which has the `taken` liberties and declares `declared`.
std::optional<std::string> judge_modelled(const Case& test, Rounding taken, Rounding declared,
                                          uint64_t seed) {
  const auto shape = test.shape.get<ExpertsShape>();
  const std::unique_ptr<Trial> trial = test.prepare(seed, test.parameters);
  ModelledExperts kernel(shape, taken, seed);
  for (size_t set = 0; set < trial->input_sets.size(); ++set) {
    const Tensors& in = trial->input_sets[set];
    std::span<const Buffer> matrices = std::span(in).subspan(3);
    const Buffer y = Buffer::of(kernel.run({.x = in[0].as<uint16_t>().data(),
                                            .gate_up = take_matrix(shape.gate_up(), matrices),
                                            .down = take_matrix(shape.down(), matrices),
                                            .weights = in[1].as<float>().data(),
                                            .ids = in[2].as<int32_t>().data()}));
    if (auto problem = trial->judge(set, {y}, declared)) return problem;
  }
  return std::nullopt;
}

// By format: ours, every engine's, a plug-in's, and what adapters add for a version or a processor.
std::set<std::pair<std::string, Rounding>> declared_arithmetics() {
  std::set<std::pair<std::string, Rounding>> all = {
      {"bf16", {.route_factors = true}},
      {"bf16", {.rounded_gate = true, .bf16_route_sum = true}},
      {"nvfp4", {Point::kept, Point::rounded, Quantizer::int8_16}}};
  const RunOptions options{
      .only = {"experts_*/eager/*T=4,*", "cpu_experts_*/eager/*T=3,*", "hybrid/*/eager/*"}};
  for (const Job& job : plan_jobs(known_implementations({}), options, false))
    all.emplace(job.test->shape.at("format"), declared_rounding(job.implementation, job.test->shape));
  return all;
}

Case random_layer_case(Format format, uint64_t seed) {
  Random random(seed);
  const int unit = size_multiple(format);
  const auto width = [&] { return unit * random.between(1, std::max(random.between(1, 160) / unit, 1)); };
  LayerSpec spec{.E = 2, .T = 11, .k = random.between(1, unit < 128 ? 4 : 2), .H = width(), .I = width()};
  spec.ids = spec.k > spec.E ? Routing::repeated : Routing::uniform;
  spec.act = static_cast<Activation>(seed % names_of(Activation{}).size());
  if (spec.act == Activation::gpt_oss_swiglu && format != Format::bf16) spec.act = Activation::swigluoai;
  spec.values = static_cast<RowValues>(random.below(2));
  spec.weight_on_input = format == Format::bf16 && random.below(4) == 0;
  return layer_case("experts", in_format(spec, format), Level::standard, Reach::everywhere);
}

TEST(DeclaredArithmetic, EveryOneStaysInsideItsBoundsWithEveryActivation) {
  static uint64_t next_seed = 0;
  static const auto arithmetics = declared_arithmetics();
  ASSERT_GE(arithmetics.size(), 20U);
  for (const auto& [format, rounding] : arithmetics) {
    const size_t seeds = names_of(Activation{}).size() * (rounding.products == Products::bf16 ? 6 : 1);
    for (const uint64_t end = next_seed + seeds; next_seed < end; ++next_seed) {
      const Case test = random_layer_case(from_name<Format>(format), next_seed);
      EXPECT_EQ(judge_modelled(test, rounding, rounding, next_seed), std::nullopt)
          << format << " " << test.parameters << ", seed " << next_seed << ", "
          << join(liberties_of(rounding), " ");
    }
  }
}

// A large token's g or u can be so uncertain that its activation may be anywhere between the clamps.
TEST(DeclaredArithmetic, Bf16ProductsStayInsideAcrossAClamp) {
  static uint64_t next_seed = 0;
  const Rounding decode{.products = Products::bf16, .approximate_tanh = true};
  for (const uint64_t end = next_seed + 2; next_seed < end; ++next_seed) {
    for (const std::string act : {"swigluoai,limit=7", "silu_clamp,limit=10"}) {
      for (const std::string sizes : {"E=4,T=12,k=1,H=128,I=128", "E=2,T=40,k=2,H=96,I=80"}) {
        const Case test =
            suite_of("experts_bf16").parse(std::string(sizes).append(",ids=uniform,act=").append(act));
        EXPECT_EQ(judge_modelled(test, decode, decode, next_seed), std::nullopt)
            << test.parameters << ", seed " << next_seed;
      }
    }
  }
}

TEST(DeclaredArithmetic, OneLibertyDoesNotGrantAnother) {
  const Case test = suite_of("experts_bf16").parse("E=12,T=11,k=10,H=64,I=40,act=silu,ids=uniform");
  EXPECT_NE(judge_modelled(test, {.products = Products::bf16}, {.route_factors = true}, 0), std::nullopt);
  EXPECT_NE(judge_modelled(test, {.bf16_route_sum = true}, {.products = Products::bf16}, 0), std::nullopt);
}

// Ranks by score plus bias, with a sigmoid that is as coarse as `rounding` allows.
Tensors modelled_sigmoid_routing(const RouterShape& shape, const Tensors& in, Rounding rounding,
                                 Random& random) {
  const std::span bias = in[1].as<float>();
  std::vector<float> weights;
  std::vector<int32_t> ids;
  for (size_t first = 0; first < in[0].as<float>().size(); first += shape.experts) {
    std::vector<std::tuple<float, float, int>> ranked;
    for (int expert = 0; expert < shape.experts; ++expert) {
      const float logit = in[0].as<float>()[first + expert];
      float score = 1 / (1 + std::exp(-logit));
      if (rounding.approximate_tanh)
        score = (1 + std::clamp(std::tanh(logit / 2) * (1 + random.sign() * 0x1.Cp-12F), -1.0F, 1.0F)) / 2;
      const float rank = score + bias[expert];
      ranked.emplace_back(rank, rounding.unbiased_scores ? rank - bias[expert] : score, expert);
    }
    std::ranges::sort(ranked, std::greater());
    ranked.resize(shape.top_k);
    float sum = 1e-20F;
    for (const auto& [rank, score, expert] : ranked) sum += score;
    for (const auto& [rank, score, expert] : ranked) {
      weights.push_back(shape.renormalize ? score / sum : score);
      ids.push_back(expert);
    }
  }
  return {Buffer::of(weights), Buffer::of(ids)};
}

TEST(DeclaredArithmetic, ACoarseSigmoidRouterStaysInsideItsBounds) {
  static uint64_t next_seed = 0;
  for (const uint64_t end = next_seed + 24; next_seed < end; ++next_seed) {
    Random random(next_seed);
    const RouterShape shape{.kind = RouterKind::grouped_sigmoid,
                            .tokens = 40,
                            .top_k = random.between(1, 22),
                            .experts = random.between(22, 200),
                            .renormalize = random.below(2) == 0};
    const Rounding rounding{.approximate_tanh = next_seed % 2 == 0, .unbiased_scores = next_seed % 2 == 1};
    const Case test = router_case(shape, Level::standard);
    const std::unique_ptr<Trial> trial = test.prepare(next_seed, test.parameters);
    for (size_t set = 0; set < trial->input_sets.size(); ++set) {
      const Tensors outputs = modelled_sigmoid_routing(shape, trial->input_sets[set], rounding, random);
      EXPECT_EQ(trial->judge(set, outputs, rounding), std::nullopt)
          << test.parameters << ", seed " << next_seed;
    }
  }
}

}  // namespace
}  // namespace fmoe::reference
