#pragma once

// The errors of dot products whose terms and partial sums are coarser than fp32. docs/checks.md derives them.

#include "reference/dot.hpp"

namespace fmoe::reference {

// A lone term has no sum, so it rounds once, or not at all if it is a bf16 value.
inline double lone_product_error(Products products, const Dot& dot) {
  if (products != Products::bf16 || dot.terms != 1) return 0;
  if (dot.inherited_worst == 0 && round_to_bf16(dot.centre) == dot.centre) return 0;
  return (std::abs(dot.centre) + dot.inherited_worst) * 0x1p-8;
}

// For more terms than one. The error stays within kSigmas times the square root of this.
inline double product_variance(Products products, const Dot& dot) {
  // About nine roundings act on each term, each of relative size 0.43 * 2^-8. That makes 1.3, and the rest is
  // for tails that are heavier than a normal distribution's.
  constexpr double kBf16Sigma = 1.5 * 0x1p-8;
  constexpr double kBf16Tile = 64;
  // FP8 matrix units cut each term at 2^-13 of the largest, or of the sum so far.
  constexpr double kFp8TileSigma = 0x1p-10;
  if (products == Products::fp32 || dot.terms <= 1) return 0;
  if (products == Products::fp8_tiles) return kFp8TileSigma * kFp8TileSigma * dot.squares;
  const double largest = std::abs(dot.centre) + dot.inherited();
  // Terms that happen to share a sign make large partial sums, which round more coarsely.
  const double tiles = std::max(1.0, static_cast<double>(dot.terms) / kBf16Tile);
  return kBf16Sigma * kBf16Sigma * (dot.squares + largest * largest / (2 * tiles));
}

// What an activation's error counts for in a root sum of squares, when it mostly stays far inside `whole`.
// `within(s)` holds the activation while the products of g and u err by s deviations at most; `whole` is
// within(kSigmas). Distances are from the centre of `whole`, which the next product uses. Across a clamp the
// likely values lie at one end, and then this is the whole radius.
template <typename Within>
double typical_error(Interval whole, Within within) {
  const auto reach = [&](double sigmas) {
    const Interval part = within(sigmas);
    return std::max(part.high - whole.centre(), whole.centre() - part.low);
  };
  return std::min(whole.radius(), std::max({reach(2) / 0.9, reach(3.5) / 1.6, whole.radius() / 3.5}));
}

}  // namespace fmoe::reference
