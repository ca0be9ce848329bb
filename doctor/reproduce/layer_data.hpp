#pragma once

// What fmoe_worker needs to know of a layer's right answer, to judge it with none of our references.

#include "core/channel.hpp"
#include "suites/case.hpp"
#include "suites/layer/block_trial.hpp"

namespace fmoe {

// The pool's tokens and their bounds, for reproducer/script/layer.py.
std::vector<NamedTensor> pool_and_bounds(const BlockTrial& trial, InputType inputs);

// The request that layer/stages.py answers.
Message stages_request(const BlockTrial& trial, const std::vector<int32_t>& rows, int ranks);

}  // namespace fmoe
