#pragma once

#include "harness/layer_runner.hpp"

namespace fmoe {

// As `run_layer`, and then the training steps, on the block that it leaves loaded. The trial must have its
// gradients.
LayerOutcome run_training(const LayerAttempt& attempt, const BlockTrial& trial, const Target& target,
                          const RunOptions& options, LayerWorker& worker);

}  // namespace fmoe
