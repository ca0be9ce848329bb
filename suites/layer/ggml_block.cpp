#include "suites/layer/ggml_block.hpp"

#include <numeric>

#include "core/text.hpp"
#include "spec/ggml_types.hpp"
#include "spec/layer_tensors.hpp"

namespace fmoe {

// Of the first two, the fields that a GGUF file can set.
FMOE_DEFINE_JSON(LayerRouter, top_k, scoring, selects_on_logits, groups, top_groups, renormalize, scale,
                 weight_on_input)
FMOE_DEFINE_JSON(LayerActivation, curve, gated, alpha, limit, up_offset)
FMOE_DEFINE_JSON(GgmlWeight, array, type, shape)
FMOE_DEFINE_JSON(GgmlBlock, experts, hidden, intermediate, router, activation, interleaved, weights)

GgmlBlock ggml_block_of(const MoeLayer& layer) {
  GgmlBlock block{layer.experts, layer.hidden,     layer.intermediate,
                  layer.router,  layer.activation, layer.projections.interleaved};
  const int index = layer.indices.front();
  const std::string prefix = tensor_name(std::string(kGgufBlockPrefix), index);
  for (const auto& [full_name, shape] : block_tensors(layer, index)) {
    const std::string name = full_name.substr(prefix.size());
    const GgmlType& type = ggml_type_of(layer, std::string(kGgufBlockPrefix) + name);
    block.weights[name] = {type.is_quantised() ? array_name(full_name, "blocks") : full_name,
                           type.number,
                           {shape.rbegin(), shape.rend()}};
  }
  return block;
}

size_t ggml_bytes_of(const MoeLayer& layer) {
  size_t bytes = 0;
  for (const auto& [name, weight] : ggml_block_of(layer).weights) {
    const GgmlType& type = ggml_type_of(layer, std::string(kGgufBlockPrefix) + name);
    const size_t count =
        std::accumulate(weight.shape.begin(), weight.shape.end(), size_t{1}, std::multiplies());
    bytes += count / type.block_weights * type.block_bytes;
  }
  return bytes;
}

reference::Int8Blocks ggml_input_blocks(const MoeLayer& layer,
                                        std::initializer_list<std::string> projections) {
  reference::Int8Blocks blocks{.size = 32};
  for (const std::string& name : projections) {
    if (name.empty()) continue;
    const GgmlType& type = ggml_type_of(layer, name);
    blocks.size = std::max<size_t>(blocks.size, type.block_weights);
    // CUDA's and HIP's kernels for these types use Q8_1's sum. For Q2_K, a scale serves 64 inputs.
    if (layer.on_ggml_gpu && matches_any({"Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q4_K", "Q5_K"}, type.name))
      blocks.size_under_offset = std::max<size_t>(blocks.size_under_offset, type.name == "Q2_K" ? 64 : 32);
  }
  return blocks;
}

}  // namespace fmoe
