#include "suites/train/gradient_trial.hpp"

#include <cmath>
#include <set>

#include <fmt/format.h>

#include "core/environment.hpp"
#include "core/hash.hpp"
#include "core/parallel.hpp"
#include "core/random.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

// Each thread holds one expert in fp32, which is 170 MiB of DeepSeek-V3's.
constexpr size_t kMostGradientThreads = 8;
// With dy about this size, and no more live rows of a token than this, the gate's gradient fits in fp16.
constexpr float kOutputGradientSize = 0x1p-6F;
constexpr int kMostLiveRowsInFp16 = 256;

Json describe_activation(const LayerActivation& activation) {
  return {{"curve", activation.curve},
          {"gated", activation.gated},
          {"alpha", activation.alpha},
          {"limit", activation.limit},
          {"up_offset", activation.up_offset},
          {"is_capped", activation.limits_after_curve || activation.gate_cap > 0 || activation.up_cap > 0}};
}

// For an engine that has no loader for the model's own configuration.
Json describe_for_training(const MoeLayer& layer) {
  const LayerRouter& router = layer.router;
  return {{"intermediate", layer.intermediate},
          {"shared_intermediate", layer.shared.intermediate},
          {"latent", layer.latent},
          {"output_scale", layer.output_scale},
          {"activation", describe_activation(layer.activation)},
          {"shared_activation", describe_activation(layer.shared.activation)},
          {"scoring", router.scoring},
          {"renormalize", router.renormalize},
          {"groups", router.groups},
          {"top_groups", router.top_groups},
          {"group_rank", router.group_rank},
          {"identity_experts", router.identity_experts},
          {"weight_on_input", router.weight_on_input},
          {"selects_on_logits", router.selects_on_logits}};
}

std::vector<double> read_selection_bias(const MoeLayer& layer, const fs::path& folder) {
  if (!layer.router.selection_bias) return {};
  const Buffer stored =
      read_safetensor(folder, tensor_name(layer.tensors.selection_bias, layer.indices.front())).content;
  return {stored.as<float>().begin(), stored.as<float>().end()};
}

using RowVerdict = std::function<std::optional<std::string>(size_t row)>;

std::optional<WrongRows> judge_each_row(const std::string& what, const std::string& tensor, size_t rows,
                                        const RowVerdict& judge) {
  std::vector<bool> wrong(rows);
  std::string first;
  for (size_t row = 0; row < rows; ++row) {
    const std::optional<std::string> problem = judge(row);
    wrong[row] = problem.has_value();
    if (problem && first.empty()) first = fmt::format("token {}: {}", row, *problem);
  }
  if (first.empty()) return std::nullopt;
  return WrongRows{fmt::format("{} is wrong for {} of {}; {}", what, std::ranges::count(wrong, true),
                               count_of(rows, "token"), first),
                   draw_errors({tensor, "token", "row", 0, 1}, wrong)};
}

// The first live row of each token. The others round as it does, so they would tell no more of a scale.
std::vector<size_t> independent_rows(const TrainingBatch& batch) {
  std::set<int32_t> tokens;
  std::vector<size_t> rows;
  for (size_t row = 0; row < batch.rows.size(); ++row) {
    if (batch.scales[row] != 0 && tokens.insert(batch.rows[row]).second) rows.push_back(row);
  }
  return rows;
}

std::optional<WrongRows> judge_scale(const std::string& what, const reference::ScaleJudge& scale) {
  const std::optional<std::string> problem = scale.judge();
  return problem ? std::optional(WrongRows{fmt::format("{} is {}", what, *problem)}) : std::nullopt;
}

// The error of one value of the narrowest vector spreads over about this many of the input's gradient.
double input_values_alike(const MoeLayer& layer) {
  int narrowest = layer.hidden;
  for (const int width : {layer.intermediate, layer.shared.intermediate, layer.latent}) {
    if (width > 0) narrowest = std::min(narrowest, width);
  }
  return 4.0 * layer.hidden / narrowest;
}

}  // namespace

std::optional<std::string> why_gradients_are_beyond_us(const MoeLayer& layer) {
  for (const Storage* storage : {&layer.storage, &layer.shared.storage}) {
    if (storage->quantized) {
      return fmt::format(
          "weights stored as {} have no gradients; give --model the configuration that is trained, with no "
          "quantization_config",
          storage->label);
    }
  }
  return std::nullopt;
}

GradientTrial::GradientTrial(const BlockTrial& block, uint64_t seed)
    : m_layer(block.layer()), m_linears(stored_linears(m_layer)) {
  const size_t hidden = m_layer.hidden;
  Random random(derive_seed(seed, "dy"));
  m_dy.resize(block.tokens().size() * hidden);
  for (float& value : m_dy) value = kOutputGradientSize * std::round(random.bell() * 64) / 64;
  std::vector<reference::TrainingToken> tokens;
  for (const PoolToken& token : block.tokens())
    tokens.push_back({token.x, std::span(m_dy).subspan(tokens.size() * hidden, hidden)});

  const std::vector<double> selection_bias = read_selection_bias(m_layer, block.folder());
  const auto read = [&](reference::LinearId id) {
    return read_linear(m_layer, block.folder(), m_linears, id);
  };
  m_right = reference::bound_gradients(m_layer, tokens, selection_bias, read,
                                       std::min<size_t>(usable_cores(), kMostGradientThreads));
  Json description = describe_for_training(m_layer);
  description.update({{"linears", m_linears}, {"selection_bias", selection_bias}});
  write_file(block.folder() / "training.json", dump_json(description));
}

TrainingBatch GradientTrial::draw_batch(const TrainingStep& step, uint64_t seed) const {
  return draw_training_batch(step, static_cast<int>(m_right.tokens.size()),
                             m_layer.dtype == "float16" ? kMostLiveRowsInFp16 : kMostLayerTokens, seed);
}

std::optional<StepReply> GradientTrial::split_reply(const Buffer& bytes, size_t tokens) const {
  const size_t norms = m_linears.size() * sizeof(double);
  const size_t states = tokens * m_layer.hidden * sizeof(uint16_t);
  const size_t routes = bytes.size() == norms + 2 * states ? 0 : tokens * m_layer.experts * sizeof(float);
  if (bytes.size() != norms + routes + 2 * states) return std::nullopt;
  StepReply reply{.norms = bytes.as<double>().first(m_linears.size()),
                  .routes = bytes.as<float>().subspan(norms / sizeof(float), routes / sizeof(float)),
                  .output = Buffer(states),
                  .input_gradient = bytes.as<uint16_t>().last(states / sizeof(uint16_t))};
  std::copy_n(bytes.data() + norms + routes, states, reply.output.data());
  return reply;
}

std::optional<WrongRows> GradientTrial::judge_input(const TrainingBatch& batch,
                                                    const StepReply& reply) const {
  std::vector<float> values(m_layer.hidden);
  const auto read = [&](size_t row) -> const reference::TokenGradients& {
    decode_hidden(m_layer, reply.input_gradient.subspan(row * values.size(), values.size()), values);
    return m_right.tokens[batch.rows[row]];
  };
  const std::string what = "the gradient of its input";
  const auto judge = [&](size_t row) {
    return reference::judge_row(read(row).input, batch.scales[row], values);
  };
  if (auto wrong = judge_each_row(what, "dx", batch.rows.size(), judge)) return wrong;
  const double alike = input_values_alike(m_layer);
  reference::ScaleJudge whole;
  reference::ScaleJudge routed;
  for (const size_t row : independent_rows(batch)) {
    const reference::TokenGradients& right = read(row);
    whole.add_row(right.input, right.input.centre, batch.scales[row], values, alike);
    routed.add_row(right.input, right.input_by_routed_experts, batch.scales[row], values, alike);
  }
  if (auto wrong = judge_scale("the routed experts' part of " + what, routed)) return wrong;
  return judge_scale(what, whole);
}

std::optional<WrongRows> GradientTrial::judge_routes(const TrainingBatch& batch,
                                                     const StepReply& reply) const {
  if (reply.routes.empty()) return std::nullopt;
  // The weights of identity experts do not always reach the module that holds the others.
  const size_t experts = m_layer.experts;
  const auto values = [&](size_t row) { return reply.routes.subspan(row * experts, experts); };
  const auto right = [&](size_t row) -> const reference::Uncertain& {
    return m_right.tokens[batch.rows[row]].routes;
  };
  const std::string what = "the gradient of the route weights";
  const auto judge = [&](size_t row) {
    return reference::judge_row(right(row), batch.scales[row], values(row));
  };
  if (auto wrong = judge_each_row(what, "routes", batch.rows.size(), judge)) return wrong;
  reference::ScaleJudge scale;
  // Each route has a sum of its own.
  for (const size_t row : independent_rows(batch))
    scale.add_row(right(row), right(row).centre, batch.scales[row], values(row), 1);
  return judge_scale(what, scale);
}

std::optional<WrongRows> GradientTrial::judge_experts_scale(
    std::span<const reference::WeightGradientJudge> judges, const StepReply& reply) const {
  std::map<reference::LinearRole, reference::ScaleJudge> scales;
  for (size_t i = 0; i < judges.size(); ++i) {
    if (m_linears[i].id.expert != reference::kSharedExpert && !m_linears[i].is_bias)
      judges[i].add_norm(reply.norms[i], scales[m_linears[i].id.role]);
  }
  for (const auto& [role, scale] : scales) {
    if (auto wrong =
            judge_scale(fmt::format("the gradient of the experts' {} projections", name_of(role)), scale))
      return wrong;
  }
  return std::nullopt;
}

std::optional<WrongRows> GradientTrial::judge_logits(const TrainingBatch& batch,
                                                     std::span<const float> logits) const {
  if (logits.empty()) return std::nullopt;
  const size_t count = m_layer.logits();
  if (logits.size() != batch.rows.size() * count)
    return WrongRows{"its router's logits are of the wrong size"};
  return judge_each_row("what the balancing loss takes for logits", "logits", batch.rows.size(),
                        [&](size_t row) {
                          return reference::judge_row(m_right.tokens[batch.rows[row]].logits, 1,
                                                      logits.subspan(row * count, count));
                        });
}

std::vector<reference::WeightGradientJudge> GradientTrial::weight_judges(const TrainingBatch& batch,
                                                                         bool gathers_experts) const {
  std::vector<reference::TokenLoad> loads(m_right.tokens.size());
  for (size_t row = 0; row < batch.rows.size(); ++row) {
    loads[batch.rows[row]].rows += static_cast<int>(batch.scales[row] != 0);
    loads[batch.rows[row]].scale += batch.scales[row];
  }
  std::vector<reference::WeightGradientJudge> judges;
  judges.reserve(m_linears.size());
  for (const StoredLinear& linear : m_linears) {
    // torch adds up the gradient of a gather in the tensor's own type, and grouped kernels gather the biases.
    const bool is_gathered =
        linear.id.expert != reference::kSharedExpert && (gathers_experts || linear.is_bias);
    judges.emplace_back(
        m_right.terms.at(linear.id), loads,
        reference::WeightGradientJudge::Subject{linear.rows, linear.depth, linear.is_bias, is_gathered});
  }
  return judges;
}

bool GradientTrial::sees_a_lost_route() const {
  const reference::TokenGradients& token = m_right.tokens.front();
  std::vector<float> spoiled = token.input.centre;
  std::ranges::transform(spoiled, token.input_by_lightest_route, spoiled.begin(), std::minus());
  return reference::judge_row(token.input, 1, spoiled).has_value();
}

}  // namespace fmoe
