#pragma once

#include "reference/gradient_judge.hpp"
#include "suites/layer/block_trial.hpp"
#include "suites/train/steps.hpp"
#include "suites/train/stored_linears.hpp"

namespace fmoe {

// Nothing when the gradients of a layer that BlockTrial takes can be judged too.
std::optional<std::string> why_gradients_are_beyond_us(const MoeLayer& layer);

// What a worker sends back of one step. It keeps the weights' gradients until they are asked for.
struct StepReply {
  std::span<const double> norms;  // Of each stored linear's gradient.
  std::span<const float> routes;  // [T, E], as TokenGradients has them. Empty where the engine hides them.
  Buffer output;
  std::span<const uint16_t> input_gradient;
};

// The gradients that go with one BlockTrial's checkpoint and tokens.
class GradientTrial {
 public:
  // Adds training.json to the checkpoint, for the workers. Throws std::runtime_error.
  GradientTrial(const BlockTrial& block, uint64_t seed);

  const std::vector<StoredLinear>& linears() const { return m_linears; }
  // The gradient of the block's output, for each token of the pool.
  Buffer encoded_dy() const { return encode_hidden(m_layer, m_dy); }
  TrainingBatch draw_batch(const TrainingStep& step, uint64_t seed) const;

  // It points into `bytes`. Nothing if they are too few or too many.
  std::optional<StepReply> split_reply(const Buffer& bytes, size_t tokens) const;

  std::optional<WrongRows> judge_input(const TrainingBatch& batch, const StepReply& reply) const;
  std::optional<WrongRows> judge_routes(const TrainingBatch& batch, const StepReply& reply) const;
  // `logits` is [T, the gate's rows], or empty where no loss balances the experts.
  std::optional<WrongRows> judge_logits(const TrainingBatch& batch, std::span<const float> logits) const;
  // One for each stored linear. `gathers_experts`: the back end copies an expert's weights for each route.
  std::vector<reference::WeightGradientJudge> weight_judges(const TrainingBatch& batch,
                                                            bool gathers_experts) const;
  // By the norms of all the routed experts' matrices, once each has passed its own judge.
  std::optional<WrongRows> judge_experts_scale(std::span<const reference::WeightGradientJudge> judges,
                                               const StepReply& reply) const;

  // Whether the bound refuses the right gradient of a token's input once it has lost its lightest route.
  bool sees_a_lost_route() const;

 private:
  MoeLayer m_layer;
  std::vector<StoredLinear> m_linears;
  std::vector<float> m_dy;
  reference::BlockGradients m_right;
};

}  // namespace fmoe
