#pragma once

// What the checkpoint of a GGUF model says of itself, in place of a config.json. ggml's worker reads it.

#include "core/json_fields.hpp"
#include "reference/block_bounds.hpp"
#include "spec/layer.hpp"

namespace fmoe {

struct GgmlWeight {
  std::string array;           // Its name in the checkpoint.
  int type = 0;                // ggml's number for its type in the model.
  std::vector<int64_t> shape;  // Innermost first.
};

struct GgmlBlock {
  int experts = 0;
  int hidden = 0;
  int intermediate = 0;
  LayerRouter router;
  LayerActivation activation;
  bool interleaved = false;
  std::map<std::string, GgmlWeight> weights;  // By GGUF's names, such as "ffn_up_exps.weight".
};

FMOE_DECLARE_JSON(GgmlBlock);

GgmlBlock ggml_block_of(const MoeLayer& layer);

// Of all its tensors, as ggml holds them.
size_t ggml_bytes_of(const MoeLayer& layer);

// On the CPU, ggml quantises those projections' inputs to Q8_K beside weights in blocks of 256, and to Q8_0
// beside the others. A GPU's Q8_1 is as fine as Q8_0, and the CPU may have a part of the work there too.
reference::Int8Blocks ggml_input_blocks(const MoeLayer& layer,
                                        std::initializer_list<std::string> projections);

}  // namespace fmoe
