#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "reference/rounding.hpp"
#include "spec/shapes.hpp"

namespace fmoe::reference {

// The bf16 values that one output may take.
struct Allowed {
  float low;
  float high;
};

// One entry for each element of y, which is not read. A route whose id is no expert adds nothing.
// The statistical part of the bound needs the signs within a dense row of weights to be independent and fair.
std::vector<Allowed> allowed_outputs(const ExpertsShape& shape, const ExpertsBuffers& inputs,
                                     const Rounding& rounding);

// In place of a row: the token's inputs are not finite, so its output may be anything.
constexpr int kAnyOutput = -1;

// Nothing when y is right; else what differed, and where.
// With `wrong`, it also leaves one flag for each element of y there. With `rows`, token t is held to row
// rows[t] of `allowed`, and not to row t.
std::optional<std::string> judge_experts(const ExpertsShape& shape, std::span<const Allowed> allowed,
                                         std::span<const uint16_t> y, std::vector<bool>* wrong = nullptr,
                                         std::span<const int> rows = {});

}  // namespace fmoe::reference
