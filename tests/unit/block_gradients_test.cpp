// The reference's gradients against finite differences of the block's output, and their judges.

#include "reference/block_gradients.hpp"

#include <cmath>
#include <numeric>

#include <gtest/gtest.h>

#include "core/random.hpp"
#include "reference/bf16.hpp"
#include "reference/block.hpp"
#include "reference/gradient_judge.hpp"
#include "spec/layer_tensors.hpp"
#include "suites/train/steps.hpp"
#include "suites/train/stored_linears.hpp"

namespace fmoe {
namespace {

using reference::TokenLoad;
using reference::WeightGradientJudge;

MoeLayer trained_layer(int hidden, int intermediate) {
  return {.experts = 6,
          .hidden = hidden,
          .intermediate = intermediate,
          .router = {.top_k = 2},
          .projections = {"e{expert}.gate.weight", "e{expert}.up.weight", "e{expert}.down.weight"},
          .dtype = "bfloat16",
          .tensors = {.gate = "router.weight"},
          .indices = {0}};
}

std::map<std::string, MoeLayer> kinds_of_trained_layer() {
  std::map<std::string, MoeLayer> all;
  const auto add = [&](const std::string& name) -> MoeLayer& { return all[name] = trained_layer(10, 6); };
  add("plain");
  add("not renormalised").router.renormalize = false;
  add("weight on the input").router = {
      .top_k = 1, .scoring = Scoring::sigmoid, .renormalize = false, .weight_on_input = true};
  add("identity experts").router.identity_experts = 6;
  add("gelu").activation.curve = Curve::gelu_tanh;
  add("sparsemixer").router = {
      .top_k = 2, .scoring = Scoring::sparsemixer, .jitter = 0.4, .renormalize = false};

  MoeLayer& shared = add("groups and a gated shared expert");
  shared.router = {.top_k = 2,
                   .scoring = Scoring::sigmoid,
                   .selection_bias = true,
                   .groups = 3,
                   .top_groups = 2,
                   .scale = 2.5};
  shared.tensors.selection_bias = "selection";
  shared.shared = {.intermediate = 8,
                   .projections = {"s.fused.weight", "s.fused.weight", "s.down.weight"},
                   .gate = "s.gate"};
  shared.output_scale = 0.5;

  MoeLayer& clamped = add("stacked, interleaved, biased and clamped");
  clamped.activation = {.alpha = 1.702, .limit = 0.8, .up_offset = 1};
  clamped.projections = {"fused", "fused", "down", true, true, true};
  clamped.tensors.gate_bias = "router.bias";
  clamped.tensors.gate_transposed = true;

  MoeLayer& latent = add("latent and ungated");
  latent.latent = 4;
  latent.activation = {.curve = Curve::relu2, .gated = false};
  latent.projections.gate.clear();
  latent.tensors.latent_in = "in";
  latent.tensors.latent_out = "out";
  return all;
}

class DifferentiatedBlock {
 public:
  static constexpr size_t kTokens = 5;

  DifferentiatedBlock(const MoeLayer& layer, uint64_t seed) : linears(stored_linears(layer)), m_layer(layer) {
    Random random(seed);
    for (const auto& [name, shape] : block_tensors(layer, 0)) {
      std::vector<double>& values = m_weights[name];
      values.resize(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
      for (double& value : values) value = random.bell() / std::sqrt(static_cast<float>(layer.hidden));
    }
    for (std::vector<float>* values : {&m_x, &m_dy}) {
      values->resize(kTokens * layer.hidden);
      for (float& value : *values) value = random.bell();
    }
    std::vector<reference::TrainingToken> tokens;
    tokens.reserve(kTokens);
    for (size_t token = 0; token < kTokens; ++token) tokens.push_back({row(m_x, token), row(m_dy, token)});
    const std::vector<double> bias =
        layer.router.selection_bias ? m_weights.at("selection") : std::vector<double>{};
    right = reference::bound_gradients(
        layer, tokens, bias, [&](reference::LinearId id) { return read(id); }, 1);
  }

  double& weight(const StoredLinear& linear, size_t row, size_t column) {
    std::vector<double>& values = m_weights.at(linear.tensor);
    const size_t part = values.size() / linear.parts;
    const size_t stored = linear.first_row + row * linear.row_step;
    return values[linear.part * part + (linear.transposed ? column * (part / linear.depth) + stored
                                                          : stored * linear.depth + column)];
  }

  double slope_along_input(size_t token, size_t column) {
    std::vector<double> x = input(token);
    return slope_along(x[column], [&] { return loss(token, x); });
  }

  double slope_along_weight(double& value) {
    return slope_along(value, [&] { return total_loss(); });
  }

  // Scaling an expert's output is scaling its route's weight, for any token that has that route.
  double slope_along_output_of(int expert, size_t token) {
    double sum = 0;
    for (const StoredLinear& linear : linears) {
      if (linear.id != reference::LinearId{reference::LinearRole::down, expert}) continue;
      for (size_t i = 0; i < linear.rows * linear.depth; ++i) {
        double& value = weight(linear, i / linear.depth, i % linear.depth);
        const double slope = slope_along(value, [&] { return loss(token, input(token)); });
        sum += value * slope;
      }
    }
    return sum;
  }

  // Row-major, for one of each token.
  std::vector<float> gradient_of(const StoredLinear& linear) {
    std::vector<float> values(linear.rows * linear.depth);
    for (const reference::GradientTerm& term : right.terms[linear.id]) {
      for (size_t i = 0; i < values.size(); ++i)
        values[i] += term.output_gradient.centre[i / linear.depth] *
                     (linear.is_bias ? 1 : term.input.centre[i % linear.depth]);
    }
    return values;
  }

  std::vector<StoredLinear> linears;
  reference::BlockGradients right;

 private:
  std::span<const float> row(const std::vector<float>& values, size_t token) const {
    return std::span(values).subspan(token * m_layer.hidden, m_layer.hidden);
  }

  std::vector<double> input(size_t token) const {
    const std::span<const float> values = row(m_x, token);
    return {values.begin(), values.end()};
  }

  reference::Linear read(reference::LinearId id) {
    reference::Linear result;
    for (const StoredLinear& linear : linears) {
      if (linear.id != id) continue;
      if (!linear.is_bias) result = {linear.rows, linear.depth};
      for (size_t i = 0; i < linear.rows * linear.depth; ++i)
        (linear.is_bias ? result.bias : result.weights)
            .push_back(static_cast<float>(weight(linear, i / linear.depth, i % linear.depth)));
    }
    return result;
  }

  double loss(size_t token, std::span<const double> x) const {
    const std::vector<double> y = reference::block_output(m_layer, 0, m_weights, x);
    return std::inner_product(y.begin(), y.end(), row(m_dy, token).begin(), 0.0);
  }

  double total_loss() const {
    double sum = 0;
    for (size_t token = 0; token < kTokens; ++token) sum += loss(token, input(token));
    return sum;
  }

  static double slope_along(double& value, const std::function<double()>& function) {
    constexpr double kStep = 1e-6;
    const double before = std::exchange(value, value + kStep);
    const double above = function();
    value = before - kStep;
    const double below = function();
    value = before;
    return (above - below) / (2 * kStep);
  }

  MoeLayer m_layer;
  reference::BlockWeights m_weights;
  std::vector<float> m_x;
  std::vector<float> m_dy;
};

TEST(BlockGradients, AreTheFiniteDifferencesOfTheOutput) {
  constexpr double kTolerance = 2e-5;
  for (const auto& [name, layer] : kinds_of_trained_layer()) {
    SCOPED_TRACE(name);
    DifferentiatedBlock block(layer, name.size());
    for (size_t token = 0; token < DifferentiatedBlock::kTokens; ++token) {
      const reference::TokenGradients& right = block.right.tokens[token];
      for (size_t h = 0; h < right.input.size(); ++h)
        ASSERT_NEAR(right.input.centre[h], block.slope_along_input(token, h), kTolerance);
      for (int expert = 0; expert < layer.experts && !layer.router.weight_on_input; ++expert)
        ASSERT_NEAR(right.routes.centre[expert], block.slope_along_output_of(expert, token), kTolerance);
    }
    for (const StoredLinear& linear : block.linears) {
      const std::vector<float> right = block.gradient_of(linear);
      for (size_t i = 0; i < right.size(); ++i) {
        ASSERT_NEAR(right[i],
                    block.slope_along_weight(block.weight(linear, i / linear.depth, i % linear.depth)),
                    kTolerance)
            << linear.description();
      }
    }
  }
}

TEST(BlockGradients, CoverEveryTensorThatIsLearnt) {
  for (const auto& [name, layer] : kinds_of_trained_layer()) {
    std::map<std::string, int64_t> values;
    for (const StoredLinear& linear : stored_linears(layer))
      values[linear.tensor] += static_cast<int64_t>(linear.rows * linear.depth);
    for (const auto& [tensor, shape] : block_tensors(layer, 0)) {
      const int64_t size = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
      EXPECT_EQ(values[tensor], tensor == layer.tensors.selection_bias ? 0 : size) << name << ": " << tensor;
    }
  }
}

TEST(WeightGradientJudge, TakesRoundingAndRefusesSmallFaults) {
  DifferentiatedBlock block(trained_layer(512, 384), 1);
  std::vector<TokenLoad> loads(DifferentiatedBlock::kTokens, {1, 1});
  int judged = 0;
  for (const StoredLinear& linear : block.linears) {
    const auto& terms = block.right.terms[linear.id];
    if (terms.empty() || linear.id.role == reference::LinearRole::router) continue;
    const auto passes = [&](const std::vector<float>& values, std::span<const TokenLoad> of_batch) {
      const WeightGradientJudge judge(terms, of_batch, {linear.rows, linear.depth});
      const auto read = [&](size_t row, std::span<float> to) {
        std::copy_n(&values[row * to.size()], to.size(), to.begin());
      };
      const double norm = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
      return !judge.judge_norm(norm) && !judge.judge_values(read);
    };
    std::vector<float> values = block.gradient_of(linear);
    for (float& value : values) value = static_cast<float>(reference::round_to_bf16(value));
    EXPECT_TRUE(passes(values, loads));

    std::vector<TokenLoad> one_more_row = loads;
    one_more_row[terms.front().token] = {2, 2};
    EXPECT_FALSE(passes(values, one_more_row));
    EXPECT_FALSE(passes(values, std::vector<TokenLoad>(loads.size()))) << "an empty expert's must be zero";
    std::vector<float> spoiled = values;
    spoiled.back() = std::nanf("");
    EXPECT_FALSE(passes(spoiled, loads));
    spoiled = values;
    *std::ranges::max_element(spoiled) *= 0.85F;
    EXPECT_FALSE(passes(spoiled, loads));
    std::ranges::transform(values, spoiled.begin(), [](float value) { return value * 1.05F; });
    EXPECT_FALSE(passes(spoiled, loads)) << linear.description();
    ++judged;
  }
  EXPECT_GE(judged, 9);
}

// The route weights of identity experts are in the reference, and not in a worker's reply.
TEST(GradientRow, IsJudgedOnlyAsFarAsItGoes) {
  const reference::Uncertain right = reference::Uncertain::exactly(std::array{1.0F, 2.0F, 3.0F});
  const std::array values = {1.0F, 2.0F, 9.0F};
  EXPECT_FALSE(reference::judge_row(right, 1, std::span(values).first(2)));
  EXPECT_TRUE(reference::judge_row(right, 1, values));
}

TEST(ScaleJudge, SeesInManyRowsWhatNoneOfThemShows) {
  const DifferentiatedBlock block(trained_layer(128, 96), 1);
  for (const float factor : {0.97F, 0.995F, 1.0F, 1.03F}) {
    reference::ScaleJudge judge;
    for (const reference::TokenGradients& token : block.right.tokens) {
      std::vector<float> values = token.input.centre;
      for (float& value : values) value = static_cast<float>(reference::round_to_bf16(2 * factor * value));
      EXPECT_FALSE(reference::judge_row(token.input, 2, values));
      judge.add_row(token.input, token.input.centre, 2, values, 4);
    }
    EXPECT_EQ(judge.judge().has_value(), std::abs(factor - 1) > 0.01) << factor;
  }
}

TEST(TrainingSteps, ParseAsTheyPrintAndReachEachHazard) {
  const Layout layout{.model = "m", .trains = true};
  for (const Level level : {Level::quick, Level::standard, Level::deep}) {
    const std::vector<TrainingStep> steps = plan_training_steps(24, 60, 1, 5000, level);
    for (const TrainingStep& step : steps) {
      const CaseId id{"layer", "transformers.eager", Mode::eager, step_parameters(layout, step)};
      EXPECT_TRUE(is_training_step(id.text()));
      EXPECT_EQ(parse_training_step(id, layout, 60), step);
    }
    EXPECT_EQ(std::ranges::max(steps, {}, &TrainingStep::tokens).tokens, 5000);
    EXPECT_TRUE(std::ranges::any_of(
        steps, [](const TrainingStep& step) { return step.ranks > 1 && step.memory == FreshMemory::nan; }));
  }
  const TrainingBatch sparse = draw_training_batch({5000, Rows::skewed, LiveRows::sparse}, 24, 256, 3);
  EXPECT_LE(5000 - std::ranges::count(sparse.scales, 0.0F), 48);
  EXPECT_NE(sparse.scales.back(), 0);
}

}  // namespace
}  // namespace fmoe
