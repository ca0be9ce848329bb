#pragma once

// Which training steps a layer's check makes. docs/training.md gives the reasons.

#include "suites/layer/envelope.hpp"

namespace fmoe {

// Which rows of the output's gradient are not zero.
enum class LiveRows {
  dense,   // All of them.
  sparse,  // The first and the last of each token, so that one lost row shows in a long batch's sum.
};
FMOE_NAMES(LiveRows, "dense", "sparse")

// What is in memory that nothing has written yet.
enum class FreshMemory {
  nan,     // torch fills each new tensor, which it does only along with its deterministic algorithms.
  reused,  // Whatever was freed, under the usual algorithms. The step before's results are first made NaN.
};
FMOE_NAMES(FreshMemory, "nan", "reused")

// What a training script does beyond a plain step. None of these changes the right gradients.
enum class Use {
  plain,
  second_forward,  // Another batch runs forward before the backward pass, as in DPO or a pipeline.
  tiny_dy,         // dy is scaled by a power of two, out of fp16's range, and the gradients are scaled back.
  large_dy,
  strided_dy,   // Its rows lie apart.
  expanded_dy,  // Its rows are one row in memory, so the batch repeats one token.
  frozen,       // No weight takes a gradient, as under LoRA.
};
FMOE_NAMES(Use, "plain", "second_forward", "tiny_dy", "large_dy", "strided_dy", "expanded_dy", "frozen")

// One forward and backward pass.
struct TrainingStep {
  int tokens = 0;
  Rows rows = Rows::uniform;
  LiveRows live = LiveRows::dense;
  FreshMemory memory = FreshMemory::nan;
  int ranks = 1;             // That share out the experts, so that each meets routes of the others.
  std::optional<int> layer;  // As in LayerCall.
  Use use = Use::plain;

  bool scales_dy() const { return use == Use::tiny_dy || use == Use::large_dy; }

  auto operator<=>(const TrainingStep&) const = default;
};

// `ranks` is the layout's. With one, some steps have more all the same.
std::vector<TrainingStep> plan_training_steps(int pool_size, int experts, int ranks, int max_tokens,
                                              Level level);

struct TrainingBatch {
  std::vector<int32_t> rows;  // Indices into the pool.
  std::vector<float> scales;  // Of each row's dy: zero, or a power of two.
};

// At most `most_live` rows of each token are live.
TrainingBatch draw_training_batch(const TrainingStep& step, int pool_size, int most_live, uint64_t seed);

// Such as "model=qwen3-30b-a3b,T=17,rows=skewed,dy=dense,memory=nan,ranks=2".
std::string step_parameters(const Layout& layout, const TrainingStep& step);

// What to say before a failure of the step, such as "with its experts on 2 ranks, ". Empty for a plain one.
std::string step_circumstances(const TrainingStep& step);

// Throws UsageError, naming the parameter, unless the id is of a step of that layout.
TrainingStep parse_training_step(const CaseId& id, const Layout& layout, int experts);

}  // namespace fmoe
