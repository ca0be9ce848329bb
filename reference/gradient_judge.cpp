#include "reference/gradient_judge.hpp"

#include <cmath>

#include <fmt/format.h>

#include "core/wide_loops.hpp"
#include "reference/dot.hpp"
#include "reference/sums.hpp"

namespace fmoe::reference {
namespace {

constexpr double kLargestRounding = 0x1p-8;
// A matrix product may cut a long batch into a few parts, and round each part's sum and then their total.
constexpr double kBatchSumRoundings = 2;

// All gradients may share two roundings, such as those of the routed scale and of a sum of scores.
constexpr double kSharedScaleError = 2 * kLargestRounding;
// A route's weight rescales all that passes through it.
constexpr double kRescalingVariance = (kRouteWeightRoundings + 1) * kRoundingVariance;

const Uncertain& bias_input() {
  static const Uncertain one = Uncertain::exactly(std::array{1.0F});
  return one;
}

// The variance of the inner product of `values` with the sum of `vectors`, each times its factor.
double variance_along(const Uncertain& values, std::span<const Uncertain* const> vectors,
                      std::span<const double> factors) {
  double variance = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    double direction = 0;
    for (size_t j = 0; j < vectors.size(); ++j) direction += factors[j] * vectors[j]->centre[i];
    variance += values.variance[i] * direction * direction;
  }
  return variance;
}

FMOE_WIDE_LOOPS void add_outer_row(float left, float left_variance, const Uncertain& right, Uncertain& row) {
  const float* right_centres = right.centre.data();
  const float* right_variances = right.variance.data();
  float* centres = row.centre.data();
  float* variances = row.variance.data();
  const float left_square = left * left + left_variance;
  const size_t size = row.size();
#pragma omp simd
  for (size_t i = 0; i < size; ++i) {
    centres[i] += left * right_centres[i];
    variances[i] += left_variance * right_centres[i] * right_centres[i] + left_square * right_variances[i];
  }
}

// The last rounding is the one of the value itself, which in fp16 has a least step.
float squared_radius(float centre, float variance) {
  constexpr auto kSquaredSigmas = static_cast<float>(kSigmas * kSigmas);
  return kSquaredSigmas * (variance + static_cast<float>(kRoundingVariance) * centre * centre + 0x1p-50F);
}

struct RowComparison {
  int wrong = 0;
  float along = 0;  // The inner product of the error and the right row.
};

FMOE_WIDE_LOOPS RowComparison compare_row(const Uncertain& right, float scale, std::span<const float> row) {
  const float* values = row.data();
  const float* centres = right.centre.data();
  const float* variances = right.variance.data();
  const size_t size = row.size();
  int holding = 0;
  float along = 0;
#pragma omp simd reduction(+ : holding, along)
  for (size_t i = 0; i < size; ++i) {
    const float centre = scale * centres[i];
    const float error = values[i] - centre;
    holding += static_cast<int>(error * error <= squared_radius(centre, scale * scale * variances[i]));
    along += error * centre;
  }
  return {static_cast<int>(size) - holding, along};
}

std::string worst_value(const Uncertain& right, float scale, std::span<const float> values) {
  size_t worst = 0;
  float worst_excess = 0;
  const auto radius_at = [&](size_t i) {
    return std::sqrt(squared_radius(scale * right.centre[i], scale * scale * right.variance[i]));
  };
  for (size_t i = 0; i < values.size() && !std::isnan(worst_excess); ++i) {
    const float excess = std::abs(values[i] - scale * right.centre[i]) / radius_at(i);
    if (excess <= worst_excess) continue;
    worst = i;
    worst_excess = excess;
  }
  if (std::isnan(values[worst])) return fmt::format("value {} is NaN", worst);
  const float centre = scale * right.centre[worst];
  return fmt::format("value {} is {:.5g}, outside [{:.5g}, {:.5g}]", worst, values[worst],
                     centre - radius_at(worst), centre + radius_at(worst));
}

}  // namespace

std::optional<std::string> judge_row(const Uncertain& right, float scale, std::span<const float> values) {
  const int wrong = compare_row(right, scale, values).wrong;
  if (wrong == 0) return std::nullopt;
  return fmt::format("{}; {} of its {} values are wrong", worst_value(right, scale, values), wrong,
                     values.size());
}

void ScaleJudge::add(double excess, double variance, double slack) {
  m_weight += 1 / variance;
  m_excess += excess / variance;
  m_slack += slack / variance;
}

void ScaleJudge::add_row(const Uncertain& right, std::span<const float> part, float scale,
                         std::span<const float> values, double alike) {
  double along = 0;
  double weight = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (part[i] == 0) continue;
    const double variance = right.variance[i] + rounding_variance(right.centre[i], 1);
    along += (values[i] / scale - right.centre[i]) * part[i] / variance;
    weight += static_cast<double>(part[i]) * part[i] / variance;
  }
  if (weight > 0) add(along / weight, alike / weight + kRescalingVariance);
}

std::optional<std::string> ScaleJudge::judge() const {
  if (m_weight == 0) return std::nullopt;
  const double excess = m_excess / m_weight;
  const double tolerance = kSharedScaleError + m_slack / m_weight + kSigmas / std::sqrt(m_weight);
  if (std::abs(excess) <= tolerance) return std::nullopt;
  return fmt::format("{:.4f} times the right size, more than {:.4f} from 1", 1 + excess, tolerance);
}

WeightGradientJudge::WeightGradientJudge(std::span<const GradientTerm> terms,
                                         std::span<const TokenLoad> loads, const Subject& subject)
    : m_subject(subject) {
  int rows = 0;
  int tokens = 0;
  for (const GradientTerm& term : terms) {
    rows += loads[term.token].rows;
    tokens += static_cast<int>(loads[term.token].rows > 0);
  }
  // A running sum of equal rows rounds the same way each time, so its worst case is taken, as five
  // deviations.
  const double summing_error = subject.sums_in_16_bits ? rows * kLargestRounding : 0;
  const double roundings =
      kBatchSumRoundings + tokens * summing_error * summing_error / 25 / kRoundingVariance;
  for (const GradientTerm& term : terms) {
    if (loads[term.token].rows == 0) continue;
    m_terms.push_back({scaled(term.output_gradient, loads[term.token].scale, roundings),
                       subject.is_bias ? &bias_input() : &term.input});
  }
  if (!is_zero()) measure(summing_error);
}

// The gradient is a short sum of outer products, so its norms follow from their factors' inner products.
void WeightGradientJudge::measure(double summing_error) {
  std::vector<const Uncertain*> lefts;
  std::vector<const Uncertain*> rights;
  for (const ScaledTerm& term : m_terms) {
    lefts.push_back(&term.left);
    rights.push_back(term.right);
  }
  double shares = 0;
  double squared_shares = 0;
  double variance_of_share = 0;
  for (size_t t = 0; t < m_terms.size(); ++t) {
    std::vector<double> left_products;
    std::vector<double> right_products;
    double share = 0;
    for (size_t s = 0; s < m_terms.size(); ++s) {
      left_products.push_back(inner_product_of(lefts[t]->centre, lefts[s]->centre));
      right_products.push_back(inner_product_of(rights[t]->centre, rights[s]->centre));
      share += left_products.back() * right_products.back();
    }
    m_energy += share;
    shares += std::abs(share);
    squared_shares += share * share;
    variance_of_share +=
        variance_along(*lefts[t], lefts, right_products) + variance_along(*rights[t], rights, left_products);
    const double left_variance = total_of(lefts[t]->variance);
    m_variance += left_variance * right_products[t] +
                  (left_products[t] + left_variance) * total_of(rights[t]->variance);
  }
  m_energy = std::max(m_energy, 0.0);
  // A route's weight rescales its whole term, and coarse inputs make whole rows round alike.
  const double rescaling = (kRouteWeightRoundings + 1) * kLargestRounding + summing_error;
  m_size_tolerance = (rescaling * shares + kSigmas * std::sqrt(variance_of_share)) / m_energy;
  m_size_variance = (variance_of_share + kRescalingVariance * squared_shares) / (m_energy * m_energy);
  // Errors at right angles to the gradient only ever lengthen it.
  m_size_slack = (summing_error * shares + m_variance) / m_energy;
}

void WeightGradientJudge::add_norm(double norm, ScaleJudge& scale) const {
  if (m_energy > 0) scale.add(norm / std::sqrt(m_energy) - 1, m_size_variance, m_size_slack);
}

std::optional<std::string> WeightGradientJudge::judge_norm(double norm) const {
  if (!std::isfinite(norm)) return std::isnan(norm) ? "it holds NaN" : "it holds infinity";
  if (is_zero()) {
    if (norm == 0) return std::nullopt;
    return fmt::format("its norm is {:.5g}, though no token has reached it", norm);
  }
  // No gradient whose values are all within their bounds is further off than this.
  const auto count = static_cast<double>(m_subject.rows * m_subject.depth);
  const double radius = kSigmas * std::sqrt(m_variance + kRoundingVariance * m_energy + 0x1p-50 * count);
  const double right = std::sqrt(m_energy);
  if (std::abs(norm - right) <= radius) return std::nullopt;
  return fmt::format("its norm is {:.5g}, outside [{:.5g}, {:.5g}]", norm, std::max(right - radius, 0.0),
                     right + radius);
}

std::optional<std::string> WeightGradientJudge::judge_values(
    const std::function<void(size_t, std::span<float>)>& read) const {
  std::vector<float> values(m_subject.depth);
  Uncertain right(m_subject.depth);
  std::string first;
  size_t wrong = 0;
  double along = 0;
  for (size_t row = 0; row < m_subject.rows; ++row) {
    std::ranges::fill(right.centre, 0.0F);
    std::ranges::fill(right.variance, 0.0F);
    for (const ScaledTerm& term : m_terms)
      add_outer_row(term.left.centre[row], term.left.variance[row], *term.right, right);
    read(row, values);
    const RowComparison comparison = compare_row(right, 1, values);
    if (comparison.wrong > 0 && wrong == 0)
      first = fmt::format("in row {}, {}", row, worst_value(right, 1, values));
    wrong += comparison.wrong;
    along += comparison.along;
  }
  if (wrong > 0)
    return fmt::format("{}; {} of its {} values are wrong", first, wrong, m_subject.rows * m_subject.depth);
  if (m_energy == 0 || std::abs(along) <= m_size_tolerance * m_energy) return std::nullopt;
  return fmt::format("it is {:.4f} times its right size, more than {:.4f} from 1", 1 + along / m_energy,
                     m_size_tolerance);
}

}  // namespace fmoe::reference
