#pragma once

#include <algorithm>
#include <cmath>

#include "reference/bf16.hpp"
#include "reference/rounding.hpp"

namespace fmoe::reference {

// The values that a right implementation may hold at one point of a computation.
struct Interval {
  double low = 0;
  double high = 0;

  static Interval around(double centre, double radius = 0) { return {centre - radius, centre + radius}; }

  double centre() const { return (low + high) / 2; }
  double radius() const { return (high - low) / 2; }
  double magnitude() const { return std::max(std::abs(low), std::abs(high)); }
  // False for NaN.
  bool holds(double value) const { return low <= value && value <= high; }

  Interval widened(double amount) const { return {low - amount, high + amount}; }
  Interval clamped(double least, double most) const {
    return {std::clamp(low, least, most), std::clamp(high, least, most)};
  }
  Interval rounded_to_bf16() const { return {round_to_bf16(low), round_to_bf16(high)}; }

  // A rounding point that an implementation is free to leave out.
  Interval maybe_bf16() const {
    return {std::min(low, round_to_bf16(low)), std::max(high, round_to_bf16(high))};
  }

  // After up to `operations` fp32 roundings. A single value that fp32 holds is left exact.
  Interval after_fp32(int operations) const {
    if (low == high && static_cast<float>(low) == low) return *this;
    return widened(magnitude() * 0x1p-24 * operations);
  }
};

inline Interval at_point(Interval value, Point point) {
  if (point == Point::kept) return value;
  return point == Point::rounded ? value.rounded_to_bf16() : value.maybe_bf16();
}

inline Interval operator+(Interval a, Interval b) { return {a.low + b.low, a.high + b.high}; }

inline Interval operator*(Interval a, Interval b) {
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {low, high};
}

}  // namespace fmoe::reference
