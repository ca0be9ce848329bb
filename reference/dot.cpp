#include "reference/dot.hpp"

#include <array>
#include <limits>

#include "core/wide_loops.hpp"

namespace fmoe::reference {
namespace {

constexpr size_t kMostExactTerms = 4;

double lowest_set_bit(double value) {
  int exponent = 0;
  const auto mantissa = static_cast<uint64_t>(std::ldexp(std::frexp(std::abs(value), &exponent), 53));
  return std::ldexp(1.0, exponent - 53 + std::countr_zero(mantissa));
}

FMOE_WIDE_LOOPS size_t count_nonzero(const double* values, size_t size) {
  double count = 0;
#pragma omp simd reduction(+ : count)
  for (size_t i = 0; i < size; ++i) count += values[i] != 0 ? 1.0 : 0.0;
  return static_cast<size_t>(count);
}

struct ProductSums {
  double sum, magnitude, squares;
};

FMOE_WIDE_LOOPS ProductSums sum_products(const double* weights, const double* inputs, size_t size) {
  double sum = 0;
  double magnitude = 0;
  double squares = 0;
#pragma omp simd reduction(+ : sum, magnitude, squares)
  for (size_t i = 0; i < size; ++i) {
    const double product = weights[i] * inputs[i];
    sum += product;
    magnitude += std::abs(product);
    squares += product * product;
  }
  return {sum, magnitude, squares};
}

struct ErrorSums {
  double worst, variance;
};

FMOE_WIDE_LOOPS ErrorSums sum_errors(const double* weights, const double* radii, const double* variances,
                                     size_t size) {
  double worst = 0;
  double variance = 0;
#pragma omp simd reduction(+ : worst, variance)
  for (size_t i = 0; i < size; ++i) {
    worst += std::abs(weights[i]) * radii[i];
    variance += weights[i] * weights[i] * variances[i];
  }
  return {worst, variance};
}

Dot combine(size_t terms, const ProductSums& products, const ErrorSums& errors) {
  return {.centre = products.sum,
          .inherited_worst = errors.worst,
          .inherited_variance = errors.variance,
          .accumulation = addition_error(terms, products.magnitude) + errors.worst * 0x1p-16,
          .squares = products.squares,
          .terms = terms};
}

}  // namespace

bool sum_is_exact(std::span<const double> terms) {
  double quantum = std::numeric_limits<double>::infinity();
  double total = 0;
  for (const double term : terms) {
    if (term != 0) quantum = std::min(quantum, lowest_set_bit(term));
    total += std::abs(term);
  }
  return total <= quantum * kMostExactQuanta;
}

UncertainVector::UncertainVector(std::span<const Interval> values) {
  for (const Interval value : values) {
    centre.push_back(value.centre());
    radius.push_back(value.radius());
    variance.push_back(value.radius() * value.radius());
    certain = certain && value.radius() == 0;
  }
}

void WeightRow::count_terms() {
  m_terms = count_nonzero(m_values.data(), m_values.size());
  m_nonzero.clear();
  for (size_t i = 0; m_terms <= kMostExactTerms && m_nonzero.size() < m_terms; ++i) {
    if (m_values[i] != 0) m_nonzero.push_back(i);
  }
}

Dot WeightRow::sparse_dot(const UncertainVector& input) const {
  std::array<double, kMostExactTerms> weights{}, centres{}, radii{}, variances{}, products{};
  for (size_t term = 0; term < m_terms; ++term) {
    const size_t i = m_nonzero[term];
    weights[term] = m_values[i];
    centres[term] = input.centre[i];
    radii[term] = input.radius[i];
    variances[term] = input.variance[i];
    products[term] = weights[term] * centres[term];
  }
  Dot dot = combine(
      m_terms, sum_products(weights.data(), centres.data(), m_terms),
      input.certain ? ErrorSums{} : sum_errors(weights.data(), radii.data(), variances.data(), m_terms));
  dot.exact = dot.inherited_worst == 0 && sum_is_exact(products);
  return dot;
}

Dot WeightRow::dot(const UncertainVector& input) const {
  if (m_terms <= kMostExactTerms) return sparse_dot(input);
  const double* weights = m_values.data();
  const size_t size = m_values.size();
  return combine(
      m_terms, sum_products(weights, input.centre.data(), size),
      input.certain ? ErrorSums{} : sum_errors(weights, input.radius.data(), input.variance.data(), size));
}

}  // namespace fmoe::reference
