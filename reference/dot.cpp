#include "reference/dot.hpp"

#include <array>
#include <limits>

namespace fmoe::reference {
namespace {

constexpr size_t kMostExactTerms = 4;

double lowest_set_bit(double value) {
  int exponent = 0;
  const auto mantissa = static_cast<uint64_t>(std::ldexp(std::frexp(std::abs(value), &exponent), 53));
  return std::ldexp(1.0, exponent - 53 + std::countr_zero(mantissa));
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
  const double* values = m_values.data();
  double terms = 0;
#pragma omp simd simdlen(4) reduction(+ : terms)
  for (size_t i = 0; i < m_values.size(); ++i) terms += values[i] != 0 ? 1.0 : 0.0;
  m_terms = static_cast<size_t>(terms);
  m_nonzero.clear();
  for (size_t i = 0; m_terms <= kMostExactTerms && i < m_values.size(); ++i) {
    if (values[i] != 0) m_nonzero.push_back(i);
  }
}

Dot WeightRow::dot(std::span<const double> input) const {
  const double* weights = m_values.data();
  const double* inputs = input.data();
  double sum = 0;
  double magnitude = 0;
  double squares = 0;
#pragma omp simd simdlen(4) reduction(+ : sum, magnitude, squares)
  for (size_t i = 0; i < input.size(); ++i) {
    const double product = weights[i] * inputs[i];
    sum += product;
    magnitude += std::abs(product);
    squares += product * product;
  }
  std::array<double, kMostExactTerms> products{};
  for (size_t i = 0; i < m_nonzero.size(); ++i) products[i] = weights[m_nonzero[i]] * inputs[m_nonzero[i]];
  return {.centre = sum,
          .accumulation = addition_error(m_terms, magnitude),
          .squares = squares,
          .terms = m_terms,
          .exact = m_terms <= kMostExactTerms && sum_is_exact(products)};
}

Dot WeightRow::dot(const UncertainVector& input) const {
  if (input.certain) return dot(input.centre);
  const double* weights = m_values.data();
  const double* radii = input.radius.data();
  const double* variances = input.variance.data();
  double worst = 0;
  double variance = 0;
#pragma omp simd simdlen(4) reduction(+ : worst, variance)
  for (size_t i = 0; i < m_values.size(); ++i) {
    worst += std::abs(weights[i]) * radii[i];
    variance += weights[i] * weights[i] * variances[i];
  }
  Dot result = dot(input.centre);
  result.inherited_worst = worst;
  result.inherited_variance = variance;
  result.accumulation += worst * 0x1p-16;
  result.exact = result.exact && worst == 0;
  return result;
}

}  // namespace fmoe::reference
