#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/shapes.hpp"
#include "reference/rounding.hpp"

namespace fmoe::reference {

struct ExpertsInputs {
  std::span<const uint16_t> x;
  std::span<const uint16_t> gate_up;
  std::span<const uint16_t> down;
  std::span<const float> weights;
  std::span<const int32_t> ids;
};

// The bf16 values that one output may take.
struct Allowed {
  float low;
  float high;
};

// One entry for each element of y. The statistical part of the bound needs the signs within a dense row of
// `down` to be independent and fair.
std::vector<Allowed> allowed_outputs(const ExpertsShape& shape, const ExpertsInputs& inputs,
                                     const Rounding& rounding);

// Nothing when y is right; else what differed, and where.
std::optional<std::string> judge_experts(const ExpertsShape& shape, std::span<const Allowed> allowed,
                                         std::span<const uint16_t> y);

}  // namespace fmoe::reference
