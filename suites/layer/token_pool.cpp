#include "suites/layer/token_pool.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "core/random.hpp"

namespace fmoe {
namespace {

// A token's own column holds 1.5 times a power of two, which FP8 and FP4 keep exact. Logits are whole steps,
// at most 85 of them, so that they and the gate's weights all fit the eight bits of bf16.
constexpr float kOwnColumn = 1.5F;
constexpr float kLogitStep = 3.0F / 32;
constexpr size_t kFewestPoolTokens = 24;
constexpr int kSteeringAttempts = 2000;
constexpr int kShakes = 8;

class PoolDrawer {
 public:
  PoolDrawer(const MoeLayer& layer, uint64_t seed)
      : m_layer(layer), m_router(layer.router), m_random(seed), m_hits(layer.logits()) {
    const InputScheme& inputs = layer.storage.inputs;
    if (inputs.type != InputType::none && (inputs.is_static || inputs.scale == InputScale::tensor)) {
      m_pool.largest_input = 4 * kOwnColumn;
      m_pool.largest_activation = 32 * kOwnColumn;
    }
    draw_biases();
  }

  TokenPool draw() {
    const size_t most = m_layer.hidden / 2;
    std::vector<std::vector<double>> logits;
    while (logits.size() < most && (logits.size() < kFewestPoolTokens || !reaches_every_expert())) {
      std::vector<double> steered;
      if (is_peaked(logits.size())) steered = steer([&] { return draw_peaked_logits(); });
      if (steered.empty()) steered = steer([&] { return draw_logits(logits.size() % 5 == 4); });
      if (steered.empty()) break;
      logits.push_back(std::move(steered));
    }
    m_pool.reaches_every_expert = reaches_every_expert();
    m_pool.gate.resize(static_cast<size_t>(m_layer.logits()) * m_layer.hidden);
    if (!m_layer.shared.gate.empty()) m_pool.shared_gate.resize(m_layer.hidden);
    for (size_t token = 0; token < logits.size(); ++token) add_token(token, logits);
    return std::move(m_pool);
  }

 private:
  bool reaches_every_expert() const { return std::ranges::count(m_hits, 0) == 0; }

  bool is_peaked(size_t token) const {
    return m_router.top_k > 1 && token < kFewestPoolTokens && token % 8 == 5;
  }

  // About the size of a chosen expert's score, as a power of two.
  double score_unit() const {
    const bool sums_to_one = m_router.scoring == Scoring::softmax && !m_router.selects_on_logits;
    return sums_to_one ? 1.0 / std::bit_ceil(static_cast<unsigned>(m_router.top_k)) : 1;
  }

  void draw_biases() {
    for (int expert = 0; expert < m_layer.logits(); ++expert) {
      if (m_router.gate_bias)
        m_pool.gate_bias.push_back(kLogitStep * static_cast<float>(m_random.between(-8, 8)));
      if (m_router.selection_bias) m_selection_bias.push_back(score_unit() * m_random.between(0, 12) / 64);
    }
    m_pool.selection_bias.assign(m_selection_bias.begin(), m_selection_bias.end());
  }

  // The experts with the least `rank`, in that order, from as many groups as the router may choose.
  std::vector<int> wanted_experts(const std::function<double(int)>& rank) {
    std::vector<int> order(m_layer.logits());
    std::iota(order.begin(), order.end(), 0);
    m_random.shuffle(std::span(order));
    std::ranges::stable_sort(order, {}, rank);
    std::vector<int> groups;
    std::vector<int> wanted;
    for (const int expert : order) {
      const int group = expert / (m_layer.logits() / m_router.groups);
      if (std::ranges::count(groups, group) == 0 && std::ssize(groups) < m_router.top_groups)
        groups.push_back(group);
      if (std::ranges::count(groups, group) > 0 && std::ssize(wanted) < m_router.top_k)
        wanted.push_back(expert);
    }
    return wanted;
  }

  // Rivals come close enough to the wanted experts that the biases and the groups decide between them.
  std::vector<double> draw_logits(bool all_negative) {
    const auto steps = [&](int least, int most) {
      return kLogitStep * static_cast<float>(m_random.between(least, most) - (all_negative ? 28 : 0));
    };
    std::vector<double> logits(m_layer.logits());
    for (double& logit : logits) logit = steps(-32, -10);
    for (int rival = 0; rival <= m_router.top_k / 2; ++rival)
      logits[m_random.below(m_layer.logits())] = steps(4, 20);
    for (const int expert : wanted_experts([&](int one) { return m_hits[one]; }))
      logits[expert] = steps(12, 26);
    return logits;
  }

  // Routes from heavy to very light, as real tokens have, so that a back end which drops the light ones
  // shows. The lightest go to the experts with the most bias, since no other could win with so low a score.
  std::vector<double> draw_peaked_logits() {
    constexpr int kHeaviest = 12;
    constexpr int kLightest = -32;
    std::vector<double> logits(m_layer.logits());
    for (double& logit : logits) logit = kLogitStep * static_cast<float>(m_random.between(-68, -56));
    int place = 0;
    for (const int expert :
         wanted_experts([&](int one) { return m_selection_bias.empty() ? 0 : -m_selection_bias[one]; })) {
      const int steps = kLightest + (kHeaviest - kLightest) * place++ / (m_router.top_k - 1);
      logits[expert] = kLogitStep * static_cast<float>(steps);
    }
    return logits;
  }

  // Whether the same experts win, with much the same weights, when scores move by more than bf16 rounds them.
  bool has_margin(const std::vector<double>& logits, const std::vector<reference::WeightedRoute>& routes) {
    std::vector<double> weights(logits.size());
    for (const reference::WeightedRoute& route : routes) weights[route.expert] = route.weight;
    for (int shake = 0; shake < kShakes; ++shake) {
      std::vector<double> shaken = logits;
      std::vector<double> bias = m_selection_bias;
      for (size_t expert = 0; expert < logits.size(); ++expert) {
        const double against_the_winners = weights[expert] > 0 ? -1 : 1;
        const double sign = shake == 0 ? against_the_winners : m_random.sign();
        shaken[expert] += 0.04 * sign;
        if (!bias.empty()) bias[expert] += 0.01 * score_unit() * sign;
      }
      for (const auto& [expert, weight] : reference::route_token(m_router, shaken, {bias})) {
        if (std::abs(weight - weights[expert]) > 0.2 * weight) return false;
      }
    }
    return true;
  }

  // Empty if no draw had a margin.
  std::vector<double> steer(const std::function<std::vector<double>()>& draw) {
    for (int attempt = 0; attempt < kSteeringAttempts; ++attempt) {
      std::vector<double> logits = draw();
      const auto routes = reference::route_token(m_router, logits, {m_selection_bias});
      if (!has_margin(logits, routes)) continue;
      for (const reference::WeightedRoute& route : routes) ++m_hits[route.expert];
      m_pool.tokens.push_back({.routes = routes});
      return logits;
    }
    return {};
  }

  // Tiny, ordinary and large tokens, where the model's type and its quantiser have room for them.
  float size_of_token(size_t token) const {
    if (m_pool.largest_input > 0 || m_layer.dtype == "float16") return token % 3 == 1 ? 0.5F : 1;
    return token % 7 == 3 ? 1.0F / 16 : (token % 7 == 6 ? 8 : 1);
  }

  std::vector<float> draw_values(bool coarse, float size) {
    std::vector<float> x(m_layer.hidden);
    float block_size = size;
    for (size_t h = 0; h < x.size(); ++h) {
      // Blocks differ, so that a scale taken from the wrong one shows.
      if (h % 32 == 0) block_size = m_random.below(3) == 0 ? size / 2 : size;
      x[h] = block_size * (coarse ? m_random.sign() * std::ldexp(kOwnColumn, -m_random.below(3))
                                  : std::round(m_random.bell() * 64) / 64);
    }
    return x;
  }

  void add_token(size_t index, const std::vector<std::vector<double>>& logits) {
    const size_t hidden = m_layer.hidden;
    const auto column_of = [&](size_t token) { return (token + 1) * hidden / logits.size() - 1; };
    const InputType inputs = m_layer.storage.inputs.type;
    PoolToken& token = m_pool.tokens[index];
    token.survives_float_quantizers =
        inputs == InputType::fp4 || (inputs != InputType::int8 && index % 2 == 0);
    const float size = size_of_token(index);
    token.x = draw_values(token.survives_float_quantizers, size);
    for (size_t other = 0; other < logits.size(); ++other) token.x[column_of(other)] = 0;
    const size_t column = column_of(index);
    const float own = token.x[column] = kOwnColumn * size;
    for (size_t expert = 0; expert < logits[index].size(); ++expert) {
      const float bias = m_pool.gate_bias.empty() ? 0 : m_pool.gate_bias[expert];
      m_pool.gate[expert * hidden + column] = (static_cast<float>(logits[index][expert]) - bias) / own;
    }
    if (m_pool.shared_gate.empty()) return;
    const float logit = kLogitStep * static_cast<float>(m_random.between(-16, 16));
    m_pool.shared_gate[column] = logit / own;
    token.shared_weight = 1 / (1 + std::exp(-static_cast<double>(logit)));
  }

  const MoeLayer& m_layer;
  const LayerRouter& m_router;
  Random m_random;
  std::vector<int> m_hits;  // How many tokens each expert has.
  std::vector<double> m_selection_bias;
  TokenPool m_pool;
};

}  // namespace

TokenPool draw_token_pool(const MoeLayer& layer, uint64_t seed) { return PoolDrawer(layer, seed).draw(); }

}  // namespace fmoe
