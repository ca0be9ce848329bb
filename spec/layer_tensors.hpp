#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "spec/layer.hpp"

namespace fmoe {

struct BlockTensor {
  std::string name;
  std::vector<int64_t> shape;
};

// Every tensor of the block at that index, as it is before any quantisation. The token table has `vocabulary`
// rows.
std::vector<BlockTensor> block_tensors(const MoeLayer& layer, int index, int vocabulary = 0);

}  // namespace fmoe
