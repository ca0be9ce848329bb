#pragma once

// The types that a GGUF file's tensors can have, and which of a block's we can draw and judge.

#include "spec/model.hpp"
#include "spec/report.hpp"

namespace fmoe {

struct GgmlType {
  std::string_view name;
  int number;  // In files, and in ggml's interface.
  int block_weights;
  int block_bytes;
  std::string_view format = {};  // Ours for it, if any.

  bool is_quantised() const { return block_weights > 1; }
};

// Null for one that this release does not know.
const GgmlType* find_ggml_type(uint32_t number);
const GgmlType* find_ggml_type(std::string_view name);

// Of a tensor of the layer, by its name there. Throws std::out_of_range unless both are known.
const GgmlType& ggml_type_of(const MoeLayer& layer, const std::string& tensor);

// The name of a block's tensor in MoeLayer is this and then its own, such as "ffn_up_exps.weight".
constexpr std::string_view kGgufBlockPrefix = "blk.{layer}.";

// Of such a block, only the count of experts and the tensors' types are known.
inline bool is_of_unknown_architecture(const MoeLayer& layer) {
  return layer.is_gguf() && layer.tensors.gate.empty();
}

// One for each type and tensor of a GGUF model's blocks that no check can take. None for any other model.
std::vector<NotChecked> unchecked_gguf_parts(const MoeLayer& layer);
std::vector<NotChecked> unchecked_gguf_parts(const Model& model);

}  // namespace fmoe
