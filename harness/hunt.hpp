#pragma once

#include "harness/harness.hpp"

namespace fmoe {

// The implementations that a hunt would give some case on the target, under the filters.
std::vector<Implementation> hunted_implementations(const Target& target, const RunOptions& options);

// Runs random cases until the budget is spent. Our kernels, each plug-in and each engine have a stream of
// their own on each usable target, and the streams run side by side.
RunResults run_hunt(const std::vector<Target>& targets, const RunOptions& options, const HuntBudget& budget);

}  // namespace fmoe
