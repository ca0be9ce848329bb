#pragma once

// Vectors that right arithmetic only comes near: each value in full precision, and the variance that rounding
// to 16 bits adds to it. Different values' errors are taken to be independent.

#include <span>
#include <vector>

namespace fmoe::reference {

struct Uncertain {
  std::vector<float> centre;
  std::vector<float> variance;

  Uncertain() = default;
  explicit Uncertain(size_t size) : centre(size), variance(size) {}
  static Uncertain exactly(std::span<const float> values);

  size_t size() const { return centre.size(); }
};

struct UncertainValue {
  double centre = 0;
  double variance = 0;
};

// A matrix [rows, depth], and a bias [rows] where there is one.
struct Linear {
  size_t rows = 0;
  size_t depth = 0;
  std::vector<float> weights;
  std::vector<float> bias;
};

// The variance of that many roundings of a value, to bf16 or to fp16.
double rounding_variance(double value, double roundings);

// These two round their results.
Uncertain apply_linear(const Linear& linear, const Uncertain& input);
Uncertain apply_transposed(const Linear& linear, const Uncertain& output_gradient);

Uncertain scaled(Uncertain values, double factor, double roundings);

// In any order, with a rounding after each addition.
Uncertain sum_of(std::span<const Uncertain> parts);

// Each product may round.
UncertainValue inner_product(const Uncertain& a, const Uncertain& b);

}  // namespace fmoe::reference
