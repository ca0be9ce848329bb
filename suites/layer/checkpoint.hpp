#pragma once

// A checkpoint that holds one MoE block of a model and nothing else, with drawn weights in the model's own
// layout.

#include "core/buffer.hpp"
#include "core/json.hpp"
#include "reference/block_bounds.hpp"
#include "spec/model.hpp"
#include "suites/layer/safetensors.hpp"
#include "suites/layer/token_pool.hpp"

namespace fmoe {

// Nothing when a checkpoint can be drawn for the model, and its outputs judged.
std::optional<std::string> why_layer_is_beyond_us(const Model& model);

// The model's configuration, cut off after its first MoE layer.
Json one_layer_config(const Model& model);

// With `repeating`, each of an expert's matrices repeats its first kWeightSeedBytes, so that a reproducer
// need keep only those. The count is 8 times a prime, which leaves neighbouring rows different.
enum class WeightPattern { distinct, repeating };
constexpr size_t kWeightSeedBytes = size_t{8} * 1021;

// Writes the checkpoint into `folder`, where it lasts as long as `writer`, and returns what each expert adds
// to each token of the pool. Only a few experts are in memory at once. Throws std::runtime_error, saying what
// it needs, if the folder is too small.
std::vector<std::vector<reference::Contribution>> write_checkpoint(const Model& model, const TokenPool& pool,
                                                                   uint64_t seed, WeightPattern pattern,
                                                                   const fs::path& folder,
                                                                   SafetensorsWriter& writer);

// In the model's type, bf16 or fp16. The values must be exact in it.
Buffer encode_hidden(const MoeLayer& layer, std::span<const float> values);

}  // namespace fmoe
