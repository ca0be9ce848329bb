#include "reference/block_judge.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "reference/dot.hpp"
#include "reference/sums.hpp"

namespace fmoe::reference {
namespace {

// How far rounding can rescale one expert's whole output. It does not average out over the row.
double most_rescaling(const MoeLayer& layer, InputType inputs) {
  constexpr double kOneRounding = 0x1p-8;
  // A route's score, the sum of the scores, their ratio, and its product with the routed scale.
  double roundings = 4;
  // The output goes as the square of the input.
  if (layer.router.weight_on_input) roundings *= 2;
  // Weight-only kernels keep each of the three projections' scales in bf16.
  if (layer.storage.quantized) roundings += 3.5;
  // Values of one size all round the same way in int8, as do FP8 weights under a new scale. A power-of-two
  // scale clips FP4's largest.
  const bool rounds_alike = inputs == InputType::int8 || inputs == InputType::fp8_requantised;
  const double bias = rounds_alike ? 0.02 : (inputs == InputType::fp4 ? 0.06 : 0);
  return roundings * kOneRounding + bias;
}

}  // namespace

RowJudge::RowJudge(const MoeLayer& layer, std::span<const Contribution> contributions, InputType inputs)
    : m_contributions(contributions), m_type(looseness_of(inputs)) {
  const double rescaling = most_rescaling(layer, inputs);
  bound_values(rescaling, layer.dtype == "float16" ? 0x1p-24 : 0);
  bound_shares(rescaling);
  bound_remainder(rescaling);
}

void RowJudge::bound_values(double rescaling, double least_step) {
  // Each contribution may round twice, and the running sum once more for each.
  const auto roundings = static_cast<double>(m_contributions.size() + 2);
  for (size_t h = 0; h < m_contributions.front().centre.size(); ++h) {
    double sum = 0;
    double magnitude = 0;
    double energy = 0;
    double variance = 0;
    for (const Contribution& part : m_contributions) {
      const double value = part.centre[h];
      sum += value;
      magnitude += std::abs(value);
      energy += value * value;
      variance += part.straying.at(m_type).variance[h];
    }
    variance += roundings * (kRoundingVariance * std::max(energy, sum * sum) + least_step * least_step);
    m_centre.push_back(static_cast<float>(sum));
    m_variance.push_back(static_cast<float>(variance));
    m_radius.push_back(static_cast<float>(kSigmas * std::sqrt(variance) + rescaling * magnitude));
  }
}

RowJudge::Direction RowJudge::direction(std::span<const float> values, double systematic,
                                        double slope_variance) const {
  const double energy = inner_product_of(values, values);
  double scatter = 0;
  for (size_t h = 0; h < values.size(); ++h)
    scatter += static_cast<double>(values[h]) * values[h] * m_variance[h];
  return {values, energy, systematic + kSigmas * std::sqrt(slope_variance + scatter / (energy * energy))};
}

void RowJudge::bound_shares(double rescaling) {
  const double whole_energy = inner_product_of(m_centre, m_centre);
  double whole_systematic = 0;
  double whole_variance = 0;
  for (const Contribution& part : m_contributions) {
    const double energy = inner_product_of(part.centre, part.centre);
    const double slope_variance = part.straying.at(m_type).slope_variance;
    double overlap = 0;
    for (const Contribution& other : m_contributions)
      overlap += std::abs(inner_product_of(part.centre, other.centre)) / energy;
    m_experts.push_back(direction(part.centre, rescaling * overlap, slope_variance));
    const double share = inner_product_of(part.centre, m_centre) / whole_energy;
    whole_systematic += rescaling * std::abs(share);
    whole_variance += share * share * slope_variance;
  }
  m_whole_tolerance = direction(m_centre, whole_systematic, whole_variance).tolerance;
}

// Laurent and Massart's bound on a weighted sum of squares, at the probability that kSigmas stands for.
void RowJudge::bound_remainder(double rescaling) {
  const double total = total_of(m_variance);
  double concentration = inner_product_of(m_variance, m_variance) / (total * total);
  for (const Contribution& part : m_contributions) {
    const Straying& straying = part.straying.at(m_type);
    const double own = total_of(straying.variance);
    concentration += own * own / (total * total) * straying.concentration;
  }
  const double tail = kSigmas * kSigmas / 2 * concentration;
  // The experts are not quite at right angles, so taking one's share off leaves a little of its rescaling.
  double leak = 0;
  for (const Direction& expert : m_experts) {
    double overlap = 0;
    for (const Direction& other : m_experts)
      overlap += &other == &expert ? 0 : std::abs(inner_product_of(expert.values, other.values));
    if (expert.energy > 0) leak += rescaling * rescaling * overlap * overlap / expert.energy;
  }
  m_largest_remainder = std::sqrt(total * (1 + 2 * std::sqrt(tail) + 2 * tail)) + std::sqrt(leak);
}

RowJudge::Bounds RowJudge::bounds() const {
  Bounds bounds{
      m_centre, m_radius, {static_cast<float>(m_whole_tolerance)}, static_cast<float>(m_largest_remainder)};
  for (const Direction& expert : m_experts)
    bounds.share_tolerances.push_back(static_cast<float>(expert.tolerance));
  return bounds;
}

std::optional<std::string> RowJudge::operator()(std::span<const float> row) const {
  std::vector<float> error(row.size());
  size_t wrong = 0;
  size_t first = 0;
  for (size_t h = 0; h < row.size(); ++h) {
    error[h] = row[h] - m_centre[h];
    const bool holds = std::abs(error[h]) <= m_radius[h];  // Never for NaN.
    if (!holds && wrong++ == 0) first = h;
  }
  if (wrong > 0) {
    return fmt::format("value {} is {:.5g}, outside [{:.5g}, {:.5g}]; {} of its {} values are wrong", first,
                       row[first], m_centre[first] - m_radius[first], m_centre[first] + m_radius[first],
                       wrong, row.size());
  }

  const double whole_energy = inner_product_of(m_centre, m_centre);
  if (const double excess = inner_product_of(error, m_centre) / whole_energy;
      std::abs(excess) > m_whole_tolerance)
    return fmt::format("it is {:.4f} times its right size, more than {:.4f} from 1", 1 + excess,
                       m_whole_tolerance);

  std::vector<float> remainder = error;
  for (size_t j = 0; j < m_experts.size(); ++j) {
    const Direction& expert = m_experts[j];
    if (expert.energy == 0) continue;
    if (const double excess = inner_product_of(error, expert.values) / expert.energy;
        std::abs(excess) > expert.tolerance) {
      const int id = m_contributions[j].expert;
      return fmt::format("it holds {:.3f} times the output of {}, more than {:.3f} from 1", 1 + excess,
                         id == kSharedExpert ? "the shared expert" : fmt::format("expert {}", id),
                         expert.tolerance);
    }
    const auto share = static_cast<float>(inner_product_of(remainder, expert.values) / expert.energy);
    for (size_t h = 0; h < row.size(); ++h) remainder[h] -= share * expert.values[h];
  }
  const double size = std::sqrt(inner_product_of(remainder, remainder));
  if (size <= m_largest_remainder) return std::nullopt;
  const double percent = 100 / std::sqrt(whole_energy);
  return fmt::format("its error is {:.2f}% of its size, and rounding explains at most {:.2f}%",
                     size * percent, m_largest_remainder * percent);
}

}  // namespace fmoe::reference
