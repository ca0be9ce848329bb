#include "reference/uncertain.hpp"

#include <algorithm>

#include "core/wide_loops.hpp"
#include "reference/block_bounds.hpp"

namespace fmoe::reference {
namespace {

// The square of fp16's least step. It also covers what bf16 flushes to zero.
constexpr double kLeastVariance = 0x1p-48;
// Of a sum in fp32, relative to the sum of its squared terms. Matrix units cut their sums, and do not round.
constexpr float kSummingVariance = 0x1p-26F;

std::vector<float> variances_as_terms(const Uncertain& values) {
  std::vector<float> variances(values.size());
  for (size_t i = 0; i < variances.size(); ++i)
    variances[i] = values.variance[i] + kSummingVariance * values.centre[i] * values.centre[i];
  return variances;
}

FMOE_WIDE_LOOPS UncertainValue uncertain_row_product(const float* row, const float* centres,
                                                     const float* variances, size_t size) {
  float centre = 0;
  float variance = 0;
#pragma omp simd reduction(+ : centre, variance)
  for (size_t i = 0; i < size; ++i) {
    centre += row[i] * centres[i];
    variance += row[i] * row[i] * variances[i];
  }
  return {centre, variance};
}

FMOE_WIDE_LOOPS void add_uncertain_row(const float* row, float centre, float variance, Uncertain& sum) {
  float* centres = sum.centre.data();
  float* variances = sum.variance.data();
  const size_t size = sum.size();
#pragma omp simd
  for (size_t i = 0; i < size; ++i) {
    centres[i] += row[i] * centre;
    variances[i] += row[i] * row[i] * variance;
  }
}

}  // namespace

Uncertain Uncertain::exactly(std::span<const float> values) {
  Uncertain result(values.size());
  std::ranges::copy(values, result.centre.begin());
  return result;
}

double rounding_variance(double value, double roundings) {
  return roundings * (kRoundingVariance * value * value + kLeastVariance);
}

Uncertain apply_linear(const Linear& linear, const Uncertain& input) {
  const std::vector<float> variances = variances_as_terms(input);
  Uncertain output(linear.rows);
  for (size_t row = 0; row < linear.rows; ++row) {
    const UncertainValue product = uncertain_row_product(&linear.weights[row * linear.depth],
                                                         input.centre.data(), variances.data(), linear.depth);
    const double value = product.centre + (linear.bias.empty() ? 0 : linear.bias[row]);
    output.centre[row] = static_cast<float>(value);
    // It may round before its bias is added, and again after.
    output.variance[row] = static_cast<float>(product.variance + rounding_variance(product.centre, 1) +
                                              rounding_variance(value, 1));
  }
  return output;
}

Uncertain apply_transposed(const Linear& linear, const Uncertain& output_gradient) {
  const std::vector<float> variances = variances_as_terms(output_gradient);
  Uncertain sum(linear.depth);
  for (size_t row = 0; row < linear.rows; ++row)
    add_uncertain_row(&linear.weights[row * linear.depth], output_gradient.centre[row], variances[row], sum);
  return scaled(std::move(sum), 1, 2);
}

Uncertain scaled(Uncertain values, double factor, double roundings) {
  for (size_t i = 0; i < values.size(); ++i) {
    const double value = factor * values.centre[i];
    values.centre[i] = static_cast<float>(value);
    values.variance[i] =
        static_cast<float>(factor * factor * values.variance[i] + rounding_variance(value, roundings));
  }
  return values;
}

Uncertain sum_of(std::span<const Uncertain> parts) {
  Uncertain sum(parts.front().size());
  for (size_t i = 0; i < sum.size(); ++i) {
    double total = 0;
    double energy = 0;
    double variance = 0;
    for (const Uncertain& part : parts) {
      total += part.centre[i];
      energy += static_cast<double>(part.centre[i]) * part.centre[i];
      variance += part.variance[i];
    }
    sum.centre[i] = static_cast<float>(total);
    sum.variance[i] = static_cast<float>(variance + static_cast<double>(parts.size()) * kRoundingVariance *
                                                        std::max(energy, total * total));
  }
  return sum;
}

UncertainValue inner_product(const Uncertain& a, const Uncertain& b) {
  UncertainValue sum;
  for (size_t i = 0; i < a.size(); ++i) {
    const double x = a.centre[i];
    const double y = b.centre[i];
    sum.centre += x * y;
    sum.variance +=
        a.variance[i] * (y * y + b.variance[i]) + b.variance[i] * x * x + rounding_variance(x * y, 1);
  }
  return sum;
}

}  // namespace fmoe::reference
