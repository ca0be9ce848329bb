#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "spec/layer.hpp"

namespace fmoe::reference {

// The values of each of block_tensors(), by name and in row-major order.
using BlockWeights = std::map<std::string, std::vector<double>>;

// One token through the whole block at that index, in float64. Only a router that goes by token ids reads
// `token_id`.
std::vector<double> block_output(const MoeLayer& layer, int index, const BlockWeights& weights,
                                 std::span<const double> x, int token_id = 0);

}  // namespace fmoe::reference
