#include "suites/train/steps.hpp"

#include <limits>
#include <set>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/random.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

std::set<int> training_sizes(int max_tokens, Level level) {
  std::set<int> sizes = {1, 17, 131, max_tokens};
  for (int octave = 2; level != Level::quick && octave < max_tokens; octave *= 2) {
    sizes.insert({octave, (octave + octave / 2) | 1});
    if (level == Level::deep) sizes.insert({octave - 1, octave + 1, (octave + octave / 4) | 1});
  }
  return {sizes.begin(), sizes.upper_bound(max_tokens)};
}

// The fewest, and up to a node's eight, among which a short batch leaves some with no route at all.
std::vector<int> rank_counts(int experts) {
  std::vector<int> divisors;
  for (int ranks = 2; ranks <= std::min(experts, kMostRanks); ++ranks) {
    if (experts % ranks == 0 && (ranks <= 8 || divisors.empty())) divisors.push_back(ranks);
  }
  return divisors;
}

std::string_view words_for(Use use) {
  switch (use) {
    case Use::second_forward:
      return "with a second forward pass before the backward pass, ";
    case Use::tiny_dy:
      return "with a tiny dy, ";
    case Use::large_dy:
      return "with a large dy, ";
    case Use::strided_dy:
      return "with a strided dy, ";
    case Use::expanded_dy:
      return "with an expanded dy, ";
    case Use::frozen:
      return "with its weights frozen, ";
    case Use::plain:
      break;
  }
  return "";
}

}  // namespace

std::vector<TrainingStep> plan_training_steps(int pool_size, int experts, int ranks, int max_tokens,
                                              Level level) {
  using enum LiveRows;
  std::vector<TrainingStep> steps = {{.tokens = pool_size, .rows = Rows::pool, .ranks = ranks}};
  const auto add = [&](int tokens, Rows rows, LiveRows live, FreshMemory memory, int among) {
    add_once(steps, TrainingStep{std::min(tokens, max_tokens), rows, live, memory, among});
  };
  const auto in_turn = [&] { return steps.size() % 2 == 0 ? FreshMemory::nan : FreshMemory::reused; };
  // Longest first, so that later steps get memory that has been used.
  const std::set<int> sizes = training_sizes(max_tokens, level);
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size)
    add(*size, Rows::uniform, dense, in_turn(), ranks);
  for (const FreshMemory memory : {FreshMemory::nan, FreshMemory::reused})
    add(9, Rows::skewed, dense, memory, ranks);
  add(max_tokens, Rows::skewed, sparse, FreshMemory::nan, ranks);
  add(max_tokens, Rows::uniform, sparse, FreshMemory::nan, ranks);
  for (const int tokens : level == Level::quick ? std::vector<int>{} : std::vector{65, 257, 1025}) {
    add(tokens, Rows::skewed, dense, in_turn(), ranks);
    add(tokens, Rows::skewed, sparse, in_turn(), ranks);
  }
  for (const Use use :
       {Use::second_forward, Use::tiny_dy, Use::large_dy, Use::strided_dy, Use::expanded_dy, Use::frozen}) {
    steps.push_back({.tokens = std::min(use == Use::expanded_dy ? 4 : 17, max_tokens),
                     .memory = FreshMemory::reused,
                     .ranks = ranks,
                     .use = use});
  }
  const std::vector<int> counts = ranks > 1 ? std::vector<int>{} : rank_counts(experts);
  if (counts.empty()) return steps;
  add(pool_size, Rows::uniform, dense, FreshMemory::nan, counts.front());
  add(1, Rows::uniform, dense, FreshMemory::nan, counts.back());
  add(131, Rows::skewed, dense, FreshMemory::reused, counts.back());
  if (level != Level::quick) add(1025, Rows::uniform, sparse, FreshMemory::nan, counts.front());
  return steps;
}

TrainingBatch draw_training_batch(const TrainingStep& step, int pool_size, int most_live, uint64_t seed) {
  TrainingBatch batch{draw_rows({.tokens = step.tokens, .rows = step.rows}, pool_size, false, seed)};
  const int live_at_each_end = step.live == LiveRows::sparse ? 1 : most_live / 2;
  std::vector<int> before(pool_size);
  std::vector<int> after(pool_size);
  for (const int32_t token : batch.rows) ++after[token];
  Random random(derive_seed(seed, "scales"));
  for (const int32_t token : batch.rows) {
    const bool is_live = std::min(before[token]++, --after[token]) < live_at_each_end;
    // Rows of one token differ, so that a gradient which went to the wrong one of them shows.
    batch.scales.push_back(is_live ? static_cast<float>(1 << random.below(3)) : 0);
  }
  if (step.use == Use::expanded_dy) {
    std::ranges::fill(batch.rows, int32_t{batch.rows.front()});
    std::ranges::fill(batch.scales, 1.0F);
  }
  return batch;
}

std::string step_parameters(const Layout& layout, const TrainingStep& step) {
  return fmt::format("model={}{},T={},rows={},dy={},memory={}{}{}", layout.model,
                     step.layer ? fmt::format(",layer={}", *step.layer) : "", step.tokens, name_of(step.rows),
                     name_of(step.live), name_of(step.memory),
                     step.use == Use::plain ? "" : fmt::format(",use={}", name_of(step.use)),
                     step.ranks > 1 ? fmt::format(",ranks={}", step.ranks) : "");
}

std::string step_circumstances(const TrainingStep& step) {
  return fmt::format("{}{}", step.ranks > 1 ? fmt::format("with its experts on {} ranks, ", step.ranks) : "",
                     words_for(step.use));
}

TrainingStep parse_training_step(const CaseId& id, const Layout& layout, int experts) {
  const Parameters given(id.parameters, {"model", "layer", "T", "rows", "dy", "memory", "use", "ranks"});
  given.require(layout.trains, "dy", "needs --workload train");
  given.require(given.text("model") == layout.model, "model", "must be that of --model, " + layout.model);
  given.require(id.mode == Mode::eager, "dy", "is never replayed");
  TrainingStep step{.tokens = given.integer("T", 1, kMostLayerTokens),
                    .rows = given.choice<Rows>("rows"),
                    .live = given.choice<LiveRows>("dy"),
                    .memory = given.choice<FreshMemory>("memory")};
  given.require(step.rows != Rows::padded, "rows", "would put NaN into every weight's gradient");
  if (given.has("layer")) step.layer = given.integer("layer", 0, std::numeric_limits<int>::max());
  if (given.has("use")) step.use = given.choice<Use>("use");
  if (given.has("ranks")) {
    step.ranks = given.integer("ranks", 1, kMostRanks);
    given.require(experts % step.ranks == 0, "ranks", fmt::format("must divide the {} experts", experts));
  }
  return step;
}

}  // namespace fmoe
