#pragma once

// Generates shapes, so that a fault which needs some range of one size, or of two at once, meets a case.
// Baselines hold the ids that come out, so no seed reaches them: leave a released sweep alone, and add
// another.

#include <functional>
#include <optional>
#include <vector>

namespace fmoe {

// Values that a kernel is likely to treat alike, such as the batches of a few thousand tokens.
using Band = std::vector<int>;
// The bands of one parameter, from the cheapest up.
using Axis = std::vector<Band>;
// One value of each axis.
using SweepPoint = std::vector<int>;
// Nothing for a point that the contract forbids, or that costs too much.
using SweepCost = std::function<std::optional<double>(const SweepPoint&)>;

// Few and cheap points, in which every band of each axis meets every band of each other axis that it can.
std::vector<SweepPoint> cover_pairs(const std::vector<Axis>& axes, const SweepCost& cost);

// The axes that every operation shares. Few of their values are a power of two, which the lists have.
Axis expert_axis();
Axis token_axis();
Axis top_k_axis();

struct ExpertCount {
  int experts;
  int top_k;
  int tokens;  // Enough for each expert to get a few routes.
};

// Every count to 20, every multiple of 4 to 128, of 8 to 256, of 16 to 512 and of 64 to 1024, and odd ones
// between. Among them they take every top-k to 32.
std::vector<ExpertCount> expert_counts();

}  // namespace fmoe
