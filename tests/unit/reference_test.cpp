#include <gtest/gtest.h>

#include "core/random.hpp"
#include "reference/activation.hpp"
#include "reference/align.hpp"
#include "reference/experts.hpp"
#include "reference/router.hpp"
#include "suites/ops/experts_data.hpp"

namespace fmoe::reference {
namespace {

using Ints = std::vector<int32_t>;
using Floats = std::vector<float>;

TEST(Bf16, TiesGoToEven) {
  EXPECT_EQ(encode_bf16(1.00390625), 0x3F80);
  EXPECT_EQ(encode_bf16(1.01171875), 0x3F82);
  EXPECT_EQ(encode_bf16(1.00390625 + 1e-12), 0x3F81) << "rounding through fp32 would make this a tie";
  EXPECT_EQ(decode_bf16(0xC049), -3.140625F);
}

TEST(Align, MatchesTheWorkedExample) {
  const AlignShape shape{.tokens = 3, .top_k = 2, .experts = 3, .block = 4};
  const Alignment expected = align(shape, Ints{2, 0, -1, 2, 3, 0});
  EXPECT_EQ(shape.capacity(), 18);
  EXPECT_EQ(expected.sorted_ids, (Ints{1, 5, 6, 6, 0, 3, 6, 6, 4, 6, 6, 6}));
  EXPECT_EQ(expected.expert_ids, (Ints{0, 2, 3}));
  const auto is_right = [&](const Ints& sorted) {
    return !judge_alignment(shape, expected, sorted, expected.expert_ids, 12);
  };
  EXPECT_TRUE(is_right({5, 1, 6, 6, 3, 0, 6, 6, 4, 6, 6, 6}));
  EXPECT_FALSE(is_right({1, 1, 6, 6, 0, 3, 6, 6, 4, 6, 6, 6}));
  EXPECT_FALSE(is_right({1, 0, 6, 6, 5, 3, 6, 6, 4, 6, 6, 6}));
  EXPECT_FALSE(is_right({1, 6, 5, 6, 0, 3, 6, 6, 4, 6, 6, 6}));
}

TEST(Align, MatchesTheWorkedExampleInOtherDialects) {
  const AlignShape shape{.tokens = 3, .top_k = 2, .experts = 3, .block = 4};
  const Alignment vllm = align(shape, Ints{2, 0, -1, 2, 3, 0}, Dialect::vllm);
  EXPECT_EQ(vllm.sorted_ids, (Ints{1, 5, 6, 6, 0, 3, 6, 6}));
  EXPECT_EQ(vllm.expert_ids, (Ints{0, 2}));
  const Ints ids = {2, 0, -1, 2, 1, 0};
  const auto is_right = [&](const Ints& sorted) {
    return !judge_in_dialect(shape, ids, Dialect::sgl_kernel, sorted, Ints{-1, 0, 1, 2}, 16);
  };
  EXPECT_TRUE(is_right({2, 6, 6, 6, 1, 5, 6, 6, 4, 6, 6, 6, 0, 3, 6, 6}));
  EXPECT_FALSE(is_right({1, 6, 6, 6, 2, 5, 6, 6, 4, 6, 6, 6, 0, 3, 6, 6}));
}

TEST(Activation, MatchesTheWorkedExamples) {
  using enum Activation;
  for (const auto& [activation, limit, small, large] : {std::tuple{silu, 7.0F, 1.462117, -131.99919},
                                                        {gelu, 7, 1.682689, -132},
                                                        {gelu_tanh, 7, 1.682384, -132},
                                                        {swigluoai, 7, 2.537387, -41.99972},
                                                        {gpt_oss_swiglu, 7, 2.537387, -41.99972},
                                                        {silu_clamp, 10, 1.462117, -99.99546},
                                                        {silu_then_clamp, 10, 1.462117, -100}}) {
    const ExpertsShape shape{.activation = activation, .limit = limit};
    EXPECT_NEAR(activate(shape, {}, {1, 1}, {2, 2}).centre(), small, 1e-6);
    EXPECT_NEAR(activate(shape, {}, {12, 12}, {-11, -11}).centre(), large, 1e-4);
  }
}

bool routes_rightly(RouterShape shape, const Floats& logits, const Ints& ids, const Floats& weights,
                    const Floats& bias = {}) {
  shape.tokens = 1;
  shape.top_k = static_cast<int>(ids.size());
  shape.experts = static_cast<int>(logits.size());
  return !judge_routing(shape, {.logits = logits, .bias = bias, .real_tokens = 1}, weights, ids);
}

TEST(Router, MatchesTheWorkedExample) {
  EXPECT_TRUE(routes_rightly({.renormalize = false}, {1, 3, 3, 2}, {2, 1}, {0.399486F, 0.399486F}));
  EXPECT_TRUE(routes_rightly({}, {1, 3, 3, 2}, {1, 2}, {0.5F, 0.5F}));
  EXPECT_FALSE(routes_rightly({}, {1, 3, 3, 2}, {1, 2}, {0.5F, 0.5001F}));
  EXPECT_FALSE(routes_rightly({}, {1, 3, 3, 2}, {1, 1}, {0.5F, 0.5F}));
  EXPECT_FALSE(routes_rightly({}, {1, 3, 3, 2}, {3}, {1}));
}

TEST(Router, TiesAreFreeExceptWhereTheContractFixesThem) {
  EXPECT_TRUE(routes_rightly({}, {3, 3}, {1}, {1}));
  EXPECT_FALSE(routes_rightly({.kind = RouterKind::gpt_oss}, {3, 3}, {1}, {1}));
  EXPECT_TRUE(routes_rightly({.kind = RouterKind::gpt_oss}, {-0.0F, 0.0F}, {1}, {1}));
}

TEST(Router, GroupsRankByTheirTwoBest) {
  const RouterShape shape{.kind = RouterKind::grouped_sigmoid, .groups = 3, .top_groups = 1};
  const Floats logits(6, 0);
  const Floats bias = {0.9F, 0, 0.75F, 0.25F, 0.5F, 0.5F};
  EXPECT_FALSE(routes_rightly(shape, logits, {0}, {1}, bias)) << "the best expert is in the worst group";
  EXPECT_TRUE(routes_rightly(shape, logits, {2}, {1}, bias));
  EXPECT_TRUE(routes_rightly(shape, logits, {5}, {1}, bias)) << "its group ties";
  EXPECT_FALSE(routes_rightly(shape, logits, {3}, {1}, bias));
  EXPECT_FALSE(routes_rightly(shape, logits, {2, 4}, {0.5F, 0.5F}, bias)) << "two groups";
}

struct Layer {
  Layer(const ExpertsShape& shape, ExpertsData data, uint64_t seed)
      : shape(shape),
        buffers{draw_tokens(shape, data, shape.tokens, seed), draw_gate_up(shape, data, seed + 1000).front(),
                draw_down(shape, data, seed + 2000).front(), draw_route_weights(shape, data, seed),
                draw_routes(shape, Routing::repeated, seed)},
        in{buffers[0].as<uint16_t>().data(),
           {buffers[1].as<uint8_t>().data()},
           {buffers[2].as<uint8_t>().data()},
           buffers[3].as<float>().data(),
           buffers[4].as<int32_t>().data()} {}

  // In fp32, taking or leaving each optional rounding at random.
  std::vector<uint16_t> compute(Random& random) const {
    const auto maybe = [&](float value) {
      return random.below(2) == 0 ? value : static_cast<float>(round_to_bf16(value));
    };
    const size_t hidden = shape.hidden;
    const size_t units = shape.intermediate;
    std::vector<float> sums(shape.tokens * hidden);
    for (int route = 0; route < shape.routes(); ++route) {
      const size_t token = route / shape.top_k;
      const size_t expert = in.ids[route];
      std::vector<float> g_and_u(2 * units);
      for (size_t i = 0; i < 2 * units * hidden; ++i) {
        g_and_u[i / hidden] += decode_bf16(buffers[1].as<uint16_t>()[expert * 2 * units * hidden + i]) *
                               decode_bf16(in.x[token * hidden + i % hidden]);
      }
      std::vector<float> y(hidden);
      for (size_t i = 0; i < units; ++i) {
        const float g = maybe(g_and_u[i]);
        const float a = maybe(g / (1 + std::exp(-g)) * maybe(g_and_u[units + i]));
        for (size_t h = 0; h < hidden; ++h)
          y[h] += decode_bf16(buffers[2].as<uint16_t>()[(expert * hidden + h) * units + i]) * a;
      }
      for (size_t h = 0; h < hidden; ++h) sums[token * hidden + h] += maybe(y[h] * in.weights[route]);
    }
    std::vector<uint16_t> result(sums.size());
    std::ranges::transform(sums, result.begin(), encode_bf16);
    return result;
  }

  ExpertsShape shape;
  std::array<Buffer, 5> buffers;
  ExpertsBuffers in;
};

TEST(Experts, EveryLegalRoundingStaysInside) {
  for (uint64_t seed = 0; seed < 120; ++seed) {
    Random random(seed);
    const ExpertsShape shape{11, random.between(1, 6), 6, random.between(1, 96), random.between(1, 160)};
    const Layer layer(shape, static_cast<ExpertsData>(seed % 4), seed);
    EXPECT_EQ(judge_experts(shape, allowed_outputs(shape, layer.in, {}), layer.compute(random)), std::nullopt)
        << "seed " << seed;
  }
}

TEST(Experts, ExactDataAllowsOneValue) {
  const Layer layer({4, 1, 4, 64, 64}, ExpertsData::exact, 1);
  for (const Allowed& allowed : allowed_outputs(layer.shape, layer.in, {.route_factors = true}))
    EXPECT_EQ(allowed.low, allowed.high);
}

TEST(Experts, DenseBoundsAreAFewPercentAtQwen3sShape) {
  const Layer layer({1, 1, 1, 2048, 768}, ExpertsData::dense, 1);
  double radii = 0;
  double centres = 0;
  for (const Allowed& allowed : allowed_outputs(layer.shape, layer.in, {})) {
    radii += std::pow(allowed.high - allowed.low, 2);
    centres += std::pow(allowed.high + allowed.low, 2);
  }
  RecordProperty("relative_radius", std::to_string(std::sqrt(radii / centres)));
  EXPECT_LT(std::sqrt(radii / centres), 0.05);
}

}  // namespace
}  // namespace fmoe::reference
