#pragma once

#include "harness/layer_worker.hpp"
#include "suites/layer/block_trial.hpp"

namespace fmoe {

// One way to start the engine.
struct LayerAttempt {
  ServeCommand command;
  std::vector<std::string> start_arguments;  // They choose the command's back end and mode.
  std::vector<std::string> already_run;  // If the engine builds one of these back ends, nothing is called.
  std::optional<int> layer;              // As in LayerCall, and so is the next.
  OnCpu on_cpu = OnCpu::nothing;
};

struct LayerOutcome {
  Served served;
  std::vector<CaseResult> cases;
  std::vector<std::string> backends;  // That the engine may have for this format.
  bool uses_graphs = false;
};

// Such as "16 cases, 1 to 512 tokens, eager and replayed".
std::string describe_passes(const LayerOutcome& outcome, const RunOptions& options);

// What a worker is told, to load that rank.
Json load_request(const LayerAttempt& attempt, const BlockTrial& trial, int rank);

// The same for every back end, so that they can be compared case by case.
std::vector<int32_t> rows_of_call(const Layout& layout, const LayerCall& call, const BlockTrial& trial,
                                  uint64_t seed);

// Loads each rank in turn, and takes the first and the last through the envelope.
LayerOutcome run_layer(const LayerAttempt& attempt, const BlockTrial& trial, const Target& target,
                       const RunOptions& options, LayerWorker& worker);

// FreeToken runs a GGUF layer on a copy of them.
inline bool takes_ggml_gpu_kernels(const MoeLayer& layer, const Target& target) {
  return layer.is_gguf() && (target.ggml || !target.emulated());
}

// Of the ranks' outputs for the pool.
std::vector<float> sum_of_shares(const std::vector<std::vector<float>>& shares, std::optional<int> left_out);

}  // namespace fmoe
