#pragma once

// What a GGUF file's keys, and its architecture, say of its MoE blocks.

#include "spec/layer.hpp"
#include "spec/models/gguf_header.hpp"

namespace fmoe::models {

struct GgufSettings {
  std::string architecture;
  int experts = 0;
  int hidden = 0;
  int least_layers = 0;  // That a whole file has.
  // But for the biases, which only a layer's tensors show. Nothing for an unknown architecture.
  std::optional<LayerRouter> router;
  LayerActivation activation;
  std::vector<std::string> beside_block;  // Tensors that are named like the block's, and are no part of it.
};

constexpr int kMostGgufLayers = 4096;
constexpr int kMostGgufWidth = 1 << 17;

// Throws DenseModel, or BadGguf for all that is not certain. Either message is the reason alone.
GgufSettings read_gguf_settings(const Json& values);

}  // namespace fmoe::models
