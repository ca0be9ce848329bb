#pragma once

#include "spec/model.hpp"
#include "spec/timings.hpp"

namespace fmoe {

// Where a model's experts should run, for one token at a time: each placement, the best first.
std::vector<Estimate> advise(const Model& model, const Limits& limits, const std::vector<Timing>& timings);

}  // namespace fmoe
