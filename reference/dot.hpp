#pragma once

// Dot products of a weight row with inputs that are known only to within a radius. docs/checks.md derives
// the bounds.

#include <cstdint>
#include <span>
#include <vector>

#include <boost/align/aligned_allocator.hpp>

#include "reference/interval.hpp"

namespace fmoe::reference {

// Independent errors are allowed this many times their root sum of squares. By Hoeffding's inequality a right
// value falls outside with probability below 2 exp(-7.5^2 / 2) = 1.3e-12.
constexpr double kSigmas = 7.5;

// Sums of whole quanta are exact up to here. It is two bits short of fp32, because matrix units align their
// terms before they add.
constexpr double kMostExactQuanta = 0x1p22;

// From adding in fp32, in any order. `magnitude` is the sum of the terms' absolute values.
inline double addition_error(size_t terms, double magnitude) {
  return (4 + std::sqrt(static_cast<double>(terms))) * 0x1p-23 * magnitude;
}

// A vector load that straddles two cache lines costs two.
using Doubles = std::vector<double, boost::alignment::aligned_allocator<double, 64>>;

struct UncertainVector {
  UncertainVector() = default;
  explicit UncertainVector(std::span<const Interval> values);

  Doubles centre;
  Doubles radius;
  Doubles variance;  // The square of each error's size, for the root sum of squares.
  bool certain = true;
};

struct Dot {
  double centre = 0;
  double inherited_worst = 0;     // From the inputs' radii, if all conspire.
  double inherited_variance = 0;  // From the same, if they do not.
  double accumulation = 0;        // From adding in fp32, in any order.
  double squares = 0;             // The sum of the squared products.
  size_t terms = 0;               // Weights that are not zero.
  bool exact = false;             // No order of addition can round.

  double inherited() const { return std::min(inherited_worst, kSigmas * std::sqrt(inherited_variance)); }
};

class WeightRow {
 public:
  // `fill` writes the weights.
  template <typename Fill>
  void load(size_t size, Fill fill) {
    m_values.resize(size);
    fill(std::span(m_values));
    count_terms();
  }

  Dot dot(const UncertainVector& input) const;

 private:
  void count_terms();
  Dot sparse_dot(const UncertainVector& input) const;

  Doubles m_values;
  std::vector<size_t> m_nonzero;  // Only for rows with few enough to be exact.
  size_t m_terms = 0;
};

// Whether fp32, or a matrix unit, adds these without rounding in every order.
bool sum_is_exact(std::span<const double> terms);

}  // namespace fmoe::reference
