#pragma once

#include "reference/experts.hpp"
#include "reference/interval.hpp"
#include "spec/error_map.hpp"
#include "spec/lora_shape.hpp"

namespace fmoe::reference {

// For y, dx, da and db, in that order.
template <typename T>
using LoraOutputs = std::array<std::vector<T>, 4>;

// Each output before its last rounding. `rounding.activations` is the point at H and dH; where it is `kept`,
// nothing is rounded. The splits must be in host memory, and the signs of each input independent and fair.
LoraOutputs<Interval> lora_intervals(const LoraShape& shape, const LoraBuffers& inputs,
                                     const Rounding& rounding);

LoraOutputs<Allowed> allowed_lora(const LoraShape& shape, const LoraBuffers& inputs,
                                  const Rounding& rounding);

// Nothing when the outputs in `buffers` are right; else what differed, and where.
std::optional<std::string> judge_lora(const LoraShape& shape, const LoraOutputs<Allowed>& allowed,
                                      const LoraBuffers& buffers, ErrorMap* where = nullptr);

}  // namespace fmoe::reference
