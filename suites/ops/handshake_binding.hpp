#pragma once

#include "suites/binding.hpp"

namespace fmoe {

// What a handshake case does to bring a fault out.
enum class Stress {
  none,
  slow_cpu,
  slow_gpu,
  orphaned,  // The executors are destroyed before their graphs are replayed.
  hung_cpu,  // The worker never returns from the second layer.
};
FMOE_NAMES(Stress, "none", "slow_cpu", "slow_gpu", "orphaned", "hung_cpu")

// Each executor has its own layers, and a graph for each batch size that runs them all. The tensors hold one
// block for each layer of each executor. Within a block, the batches follow each other.
struct HandshakeLayout {
  int executors = 1;
  int layers = 1;
  std::vector<int> sizes;
  Stress stress = Stress::none;
  bool soak = false;  // What is left over afterwards is for `soak` to measure.

  int blocks() const { return executors * layers; }
  int block_tokens() const;
};

FMOE_DECLARE_JSON(HandshakeLayout);

// The context's shape is one block's layer, with the layout beside it.
std::unique_ptr<Binding> bind_handshake(const BindContext& context, HandshakeKind kind);

}  // namespace fmoe
