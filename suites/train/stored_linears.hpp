#pragma once

// Where each matrix of an unquantised block lies in its checkpoint. The reference and the workers both read
// the weights through this list, so neither needs to know a model's layout.

#include "core/files.hpp"
#include "core/json.hpp"
#include "reference/block_gradients.hpp"

namespace fmoe {

// A matrix or a bias, which has one column.
struct StoredLinear {
  reference::LinearId id;
  bool is_bias = false;
  size_t rows = 0;
  size_t depth = 0;
  std::string tensor;
  int part = 0;  // Of the tensor's equal parts, one for each expert that it stacks.
  int parts = 1;
  bool transposed = false;
  size_t first_row = 0;  // These two pick gate's rows or up's from a fused matrix.
  size_t row_step = 1;

  // For people: "expert 3's up projection".
  std::string description() const;
};

// The names are those of python/fmoe_worker/train/weights.py.
void to_json(Json& json, const StoredLinear& linear);

std::vector<StoredLinear> stored_linears(const MoeLayer& layer);

// With its bias. Throws std::runtime_error.
reference::Linear read_linear(const MoeLayer& layer, const fs::path& folder,
                              std::span<const StoredLinear> linears, reference::LinearId id);

}  // namespace fmoe
