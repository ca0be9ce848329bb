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

// One forward and backward pass.
struct TrainingStep {
  int tokens = 0;
  Rows rows = Rows::uniform;
  LiveRows live = LiveRows::dense;
  FreshMemory memory = FreshMemory::nan;
  int ranks = 1;             // That share out the experts, so that each meets routes of the others.
  std::optional<int> layer;  // As in LayerCall.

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

// Throws UsageError, naming the parameter, unless the id is of a step of that layout.
TrainingStep parse_training_step(const CaseId& id, const Layout& layout, int experts);

}  // namespace fmoe
