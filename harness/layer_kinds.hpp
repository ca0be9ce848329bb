#pragma once

// A model's MoE layers can differ, as when a quantiser spares some. One start of the engine must serve them
// all.

#include "harness/layer_runner.hpp"

namespace fmoe {

// One for each kind, the commonest first.
using BlockTrials = std::vector<std::unique_ptr<BlockTrial>>;

// The model with each of its kinds of layer as its only one, in that order.
std::vector<Model> one_model_for_each_kind(const Model& model);

// An engine that is left to choose may give the kinds different back ends. No option selects such a mixture,
// and it is named like "marlin_and_triton".
bool is_mixed_backend(const std::string& name);

// As `run_layer`, for every kind, as one result. The kinds share the time of a hunt.
LayerOutcome run_every_kind(LayerAttempt attempt, const BlockTrials& trials, const Target& target,
                            const RunOptions& given, LayerWorker& worker);

}  // namespace fmoe
