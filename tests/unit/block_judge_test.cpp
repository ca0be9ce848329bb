// The layer's bound against a model of an engine: bf16 at every step, with each quantiser of the inputs.

#include "reference/block_judge.hpp"

#include <cmath>

#include <gtest/gtest.h>

#include "core/random.hpp"
#include "reference/block_activation.hpp"
#include "spec/model.hpp"
#include "suites/layer/token_pool.hpp"

namespace fmoe {
namespace {

// To nearest, with that many significant bits, and no step finer than `least_step`.
double round_to_bits(double value, int bits, double least_step = 0) {
  if (value == 0) return 0;
  const double step = std::max(std::ldexp(1.0, std::ilogb(value) + 1 - bits), least_step);
  return std::nearbyint(value / step) * step;
}

double as_bf16(double value) { return round_to_bits(value, 8); }

std::vector<double> through_quantizer(InputType type, std::vector<double> values) {
  const size_t group = type == InputType::fp4 ? 16 : values.size();
  for (size_t first = 0; type != InputType::none && first < values.size(); first += group) {
    const std::span block = std::span(values).subspan(first, group);
    double peak = 1e-30;
    for (const double value : block) peak = std::max(peak, std::abs(value));
    for (double& value : block) {
      if (type == InputType::int8) value = std::nearbyint(value / peak * 127) * peak / 127;
      if (type == InputType::fp8 || type == InputType::fp8_requantised)
        value = round_to_bits(value / peak * 448, 4, 0x1p-9) * peak / 448;
      const double scale = round_to_bits(peak / 6, 4);
      if (type == InputType::fp4) value = std::clamp(round_to_bits(value / scale, 2, 0.5), -6.0, 6.0) * scale;
    }
  }
  return values;
}

class ModelledBlock {
 public:
  ModelledBlock(InputType inputs, const LayerActivation& activation, int top_k, uint64_t seed)
      : layer{.experts = 8,
              .hidden = 256,
              .intermediate = 128,
              .router = {.top_k = top_k},
              .activation = activation,
              .storage = {.inputs = {.type = inputs}},
              .dtype = "bfloat16"},
        pool(draw_token_pool(layer, seed)) {
    Random random(seed);
    m_weights.resize(size_t{3} * layer.experts * layer.hidden * layer.intermediate);
    for (double& weight : m_weights) weight = as_bf16(random.bell() / 14);
    m_loaded = m_weights;
    if (inputs != InputType::fp8_requantised) return;
    // Blocks of E4M3 codes, whose scales the engine replaces with powers of two.
    double scale = 1;
    for (size_t i = 0; i < m_weights.size(); ++i) {
      if (i % 8192 == 0) scale = random.between(128, 255) / 128.0;
      m_weights[i] = round_to_bits(m_weights[i] / scale, 4) * scale;
      m_loaded[i] = round_to_bits(m_weights[i], 4);
    }
  }

  std::vector<reference::Contribution> expected(const PoolToken& token) const {
    std::vector<reference::Contribution> parts;
    for (const reference::WeightedRoute& route : token.routes) {
      const auto reader = [&](int projection) -> reference::RowReader {
        return [=, this](int64_t index, std::span<double> weights) {
          std::ranges::copy(row(route.expert, projection, index, weights.size()), weights.begin());
          return 0.0;
        };
      };
      const reference::ExpertInput input{token.x, route.weight, token.survives_float_quantizers};
      parts.push_back(reference::bound_expert({.intermediate = layer.intermediate,
                                               .activation = layer.activation,
                                               .gate = reader(0),
                                               .up = reader(1),
                                               .down = reader(2)},
                                              std::span(&input, 1))
                          .front());
    }
    return parts;
  }

  std::vector<float> run(const PoolToken& token) const {
    const InputType inputs = layer.storage.inputs.type;
    const std::vector<double> x = through_quantizer(inputs, {token.x.begin(), token.x.end()});
    std::vector<float> y(layer.hidden);
    for (const auto& [expert, weight] : token.routes) {
      std::vector<double> a(layer.intermediate);
      for (int i = 0; i < layer.intermediate; ++i)
        a[i] = as_bf16(reference::activation_value(layer.activation, product(expert, 0, i, x),
                                                   product(expert, 1, i, x)));
      a = through_quantizer(inputs, a);
      for (int h = 0; h < layer.hidden; ++h)
        y[h] = static_cast<float>(as_bf16(y[h] + as_bf16(as_bf16(weight) * product(expert, 2, h, a))));
    }
    return y;
  }

  MoeLayer layer;
  TokenPool pool;

 private:
  std::span<const double> row(int expert, int projection, size_t index, size_t size) const {
    return std::span(m_weights).subspan(
        size_t{1} * (3 * expert + projection) * layer.hidden * layer.intermediate + index * size, size);
  }

  double product(int expert, int projection, size_t index, const std::vector<double>& input) const {
    const double* weights = &m_loaded[row(expert, projection, index, input.size()).data() - m_weights.data()];
    double sum = 0;
    for (const double value : input) sum += *weights++ * value;
    return as_bf16(sum);
  }

  std::vector<double> m_weights;
  std::vector<double> m_loaded;  // As the engine holds them.
};

TEST(BlockJudge, PassesRightArithmeticAndRefusesALostRoute) {
  uint64_t seed = 0;
  for (const InputType inputs : reference::kInputTypes) {
    for (const LayerActivation& activation :
         {LayerActivation{}, LayerActivation{.alpha = 1.702, .limit = 7, .up_offset = 1},
          LayerActivation{.curve = Curve::relu2, .gated = false}}) {
      const ModelledBlock block(inputs, activation, activation.gated ? 3 : 1, ++seed);
      for (const PoolToken& token : std::span(block.pool.tokens).first(9)) {
        const auto parts = block.expected(token);
        const reference::RowJudge judge(block.layer, parts, inputs);
        EXPECT_EQ(judge(block.run(token)).value_or(""), "") << name_of(inputs) << " at seed " << seed;
        // At this small size, FP4's noise can hide a route. A check finds that out, and is then unverified.
        if (inputs == InputType::fp4) continue;
        PoolToken short_of_one = token;
        // A route of a hundredth of the whole is below FP8's noise, so there that token loses its heaviest.
        const bool is_below_noise =
            reference::looseness_of(inputs) >= reference::looseness_of(InputType::fp8) &&
            token.routes.back().weight < 0.05 * token.routes.front().weight;
        short_of_one.routes.erase(is_below_noise ? short_of_one.routes.begin()
                                                 : short_of_one.routes.end() - 1);
        EXPECT_TRUE(judge(block.run(short_of_one))) << name_of(inputs) << " at seed " << seed;
      }
    }
  }
}

TEST(BlockJudge, ThePlainBoundRefusesQuantisedInputsAndASmallScale) {
  const ModelledBlock plain(InputType::none, {}, 3, 1);
  const ModelledBlock quantised(InputType::fp8, {}, 3, 1);
  const PoolToken& token = plain.pool.tokens[1];  // Its values use all of bf16's bits.
  const auto parts = plain.expected(token);
  const reference::RowJudge judge(plain.layer, parts, InputType::none);
  EXPECT_TRUE(judge(quantised.run(token)));
  std::vector<float> scaled = plain.run(token);
  for (float& value : scaled) value *= 1.08F;
  EXPECT_TRUE(judge(scaled));
}

TEST(TokenPool, ReachesEveryExpertWithLogitsThatBf16HoldsExactly) {
  for (const LayerRouter& router :
       {LayerRouter{
            .top_k = 8, .scoring = Scoring::sigmoid, .selection_bias = true, .groups = 8, .top_groups = 4},
        LayerRouter{.top_k = 4, .gate_bias = true}, LayerRouter{.top_k = 6, .selection_bias = true}}) {
    const MoeLayer layer{.experts = 128, .hidden = 256, .router = router, .dtype = "bfloat16"};
    const TokenPool pool = draw_token_pool(layer, 5);
    EXPECT_TRUE(pool.reaches_every_expert);
    const std::vector<double> bias(pool.selection_bias.begin(), pool.selection_bias.end());
    for (const PoolToken& token : pool.tokens) {
      std::vector<double> logits(layer.experts);
      for (size_t e = 0; e < logits.size(); ++e) {
        for (size_t h = 0; h < token.x.size(); ++h)
          logits[e] += as_bf16(pool.gate[e * layer.hidden + h]) * as_bf16(token.x[h]);
        logits[e] = as_bf16(as_bf16(logits[e]) + (router.gate_bias ? pool.gate_bias[e] : 0));
      }
      const auto routes = reference::route_token(router, logits, {bias});
      for (size_t j = 0; j < routes.size(); ++j) {
        ASSERT_EQ(routes[j].expert, token.routes[j].expert);
        ASSERT_EQ(routes[j].weight, token.routes[j].weight);
      }
    }
  }
}

TEST(TokenPool, HasRoutesTooLightForAPruningBackEndToKeep) {
  for (const Model& model : model_presets()) {
    if (model.layer.router.top_k == 1) continue;
    double lightest = 1;
    for (const PoolToken& token : draw_token_pool(model.layer, 5).tokens) {
      const auto [least, most] = std::ranges::minmax(token.routes, {}, &reference::WeightedRoute::weight);
      lightest = std::min(lightest, least.weight / most.weight);
    }
    // The square root of DeepSeek-V4's scores leaves its routes closer together.
    EXPECT_LT(lightest, model.layer.router.scoring == Scoring::sqrt_softplus ? 0.2 : 0.07) << model.name;
  }
}

}  // namespace
}  // namespace fmoe
