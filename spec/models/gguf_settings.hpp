#pragma once

// What a GGUF file's keys, and its architecture, say of its MoE blocks.

#include "spec/layer.hpp"
#include "spec/models/gguf_header.hpp"

namespace fmoe::models {

struct GgufSettings {
  std::string architecture;
  int experts = 0;
  int hidden = 0;
  LayerRouter router;  // But for the biases, which only a layer's tensors show.
  LayerActivation activation;
};

constexpr int kMostGgufWidth = 1 << 17;

// Throws DenseModel, or BadGguf for all that is not certain. Either message is the reason alone.
GgufSettings read_gguf_settings(const Json& values);

}  // namespace fmoe::models
