#include "reference/block_gradients.hpp"

#include <algorithm>
#include <cmath>

#include "core/parallel.hpp"
#include "reference/block_activation.hpp"
#include "reference/block_router.hpp"

namespace fmoe::reference {
namespace {

// Slopes are central differences in float64, so the forward definitions stay the only ones.
constexpr double kSlopeStep = 1e-6;
// On the way from a route's gradient to a logit's: the product, the sum, the quotient and the score's slope,
// each of them with a rounded value from the forward pass.
constexpr double kRouterRoundings = 8;

// The activation, and its slopes along g and u.
using ActivationPoint = std::array<double, 3>;

ActivationPoint activation_point(const LayerActivation& activation, double g, double u) {
  const auto at = [&](double dg, double du) { return activation_value(activation, g + dg, u + du); };
  return {at(0, 0), (at(kSlopeStep, 0) - at(-kSlopeStep, 0)) / (2 * kSlopeStep),
          (at(0, kSlopeStep) - at(0, -kSlopeStep)) / (2 * kSlopeStep)};
}

struct Activated {
  Uncertain value;
  Uncertain gate_slope;
  Uncertain up_slope;
};

Activated activate_with_slopes(const LayerActivation& activation, const Uncertain& gate,
                               const Uncertain& up) {
  Activated result{Uncertain(up.size()), Uncertain(up.size()), Uncertain(up.size())};
  const std::array outputs = {&result.value, &result.gate_slope, &result.up_slope};
  for (size_t i = 0; i < up.size(); ++i) {
    const double g = gate.centre[i];
    const double u = up.centre[i];
    // A slope jumps at a clamp, so the differences span all that rounding can reach.
    const double dg = 4 * std::sqrt(gate.variance[i] + rounding_variance(g, 1));
    const double du = 4 * std::sqrt(up.variance[i] + rounding_variance(u, 1));
    const ActivationPoint centre = activation_point(activation, g, u);
    const std::array around = {
        activation_point(activation, g + dg, u), activation_point(activation, g - dg, u),
        activation_point(activation, g, u + du), activation_point(activation, g, u - du),
        activation_point(activation, g - dg, u - std::copysign(du, u))};
    for (size_t j = 0; j < outputs.size(); ++j) {
      const auto moves = [&](size_t point) { return std::abs(around.at(point).at(j) - centre.at(j)); };
      const double by_each = std::hypot(std::max(moves(0), moves(1)), std::max(moves(2), moves(3)));
      const double deviation = std::max(by_each, moves(4)) / 4;
      outputs.at(j)->centre[i] = static_cast<float>(centre.at(j));
      outputs.at(j)->variance[i] =
          static_cast<float>(deviation * deviation + rounding_variance(centre.at(j), 3));
    }
    // Written out in plain torch, the slope of g * sigmoid(alpha * g) is two terms that can cancel, and the
    // second has 1 - sigmoid, which keeps the sigmoid's whole error.
    const double first_term = g == 0 ? 0 : centre[0] / g;
    result.gate_slope.variance[i] += static_cast<float>(
        rounding_variance(first_term, 3) + rounding_variance(activation.alpha * centre[0], 0.25));
  }
  return result;
}

Uncertain elementwise_product(const Uncertain& a, const Uncertain& b) {
  Uncertain product(a.size());
  for (size_t i = 0; i < a.size(); ++i) {
    product.centre[i] = a.centre[i] * b.centre[i];
    product.variance[i] = a.variance[i] * (b.centre[i] * b.centre[i] + b.variance[i]) +
                          b.variance[i] * a.centre[i] * a.centre[i];
  }
  return scaled(std::move(product), 1, 1);
}

// One token through one expert, and back.
struct RoutePass {
  size_t token = 0;
  double weight = 1;
  Uncertain output;
  Uncertain input_gradient;
  UncertainValue weighted_gradient;  // The weight times its gradient.
  std::map<LinearRole, GradientTerm> terms;
};

struct ExpertBackward {
  LayerActivation activation;
  bool weight_on_input = false;
  Linear gate;
  Linear up;
  Linear down;

  // The weight's own error moves every value alike, so it is added after the products and not before.
  void run(const Uncertain& x, const Uncertain& exact_dy, RoutePass& pass) const {
    const auto weighted = [&](const Uncertain& values) {
      return scaled(values, pass.weight, kRouteWeightRoundings);
    };
    const auto if_after = [&](const Uncertain& values) {
      return weight_on_input ? values : weighted(values);
    };
    const Uncertain input = weight_on_input ? scaled(x, pass.weight, 1) : x;
    const auto project = [&](const Linear& linear) {
      return scaled(apply_linear(linear, input), 1, weight_on_input ? kRouteWeightRoundings : 0);
    };
    const Uncertain u = project(up);
    const Uncertain g = activation.gated ? project(gate) : Uncertain(u.size());
    const Activated a = activate_with_slopes(activation, g, u);
    const Uncertain y = apply_linear(down, a.value);

    // It rounds when it takes the weight.
    const Uncertain dy = scaled(exact_dy, 1, 1);
    const Uncertain da = apply_transposed(down, dy);
    const Uncertain du = elementwise_product(da, a.up_slope);
    const Uncertain dg = elementwise_product(da, a.gate_slope);
    std::vector<Uncertain> dx_parts = {apply_transposed(up, du)};
    if (activation.gated) dx_parts.push_back(apply_transposed(gate, dg));
    const Uncertain dx = sum_of(dx_parts);

    pass.output = if_after(y);
    pass.input_gradient = weighted(dx);
    const Uncertain term_input = weight_on_input ? weighted(x) : x;
    pass.terms[LinearRole::down] = {pass.token, if_after(dy), a.value};
    pass.terms[LinearRole::up] = {pass.token, if_after(du), term_input};
    if (activation.gated) pass.terms[LinearRole::gate] = {pass.token, if_after(dg), term_input};

    // The errors of the outer vectors all come from the few inner values, so both sums count.
    UncertainValue sum = weight_on_input ? inner_product(dx, input) : inner_product(dy, y);
    sum.variance += weight_on_input ? inner_product(du, u).variance + inner_product(dg, g).variance
                                    : inner_product(da, a.value).variance;
    pass.weighted_gradient = with_weight(sum, weight_on_input ? 1 : pass.weight);
  }

  static UncertainValue with_weight(const UncertainValue& gradient, double weight) {
    const double centre = weight * gradient.centre;
    return {centre,
            weight * weight * gradient.variance + rounding_variance(centre, kRouteWeightRoundings + 1)};
  }
};

class BlockBackward {
 public:
  BlockBackward(const MoeLayer& layer, std::span<const double> selection_bias, const LinearReader& read)
      : m_layer(layer),
        m_tables{.selection_bias = selection_bias},
        m_read(read),
        m_router(read({LinearRole::router})) {
    if (layer.latent > 0) {
      m_latent_in = read({LinearRole::latent_in});
      m_latent_out = read({LinearRole::latent_out});
    }
    if (!layer.shared.gate.empty()) m_shared_gate = read({LinearRole::shared_gate});
  }

  BlockGradients run(std::span<const TrainingToken> tokens, size_t threads) {
    for (const TrainingToken& token : tokens) begin_token(token);
    std::vector<int> experts;
    for (const auto& [expert, passes] : m_passes) experts.push_back(expert);
    parallel_for(experts.size(), threads, [&](size_t i) { run_expert(experts[i]); });
    for (size_t token = 0; token < tokens.size(); ++token) finish_token(token);
    return std::move(m_result);
  }

 private:
  struct TokenState {
    Uncertain x;
    Uncertain dy;
    Uncertain routed_x;  // These two are at the routed experts' width.
    Uncertain routed_dy;
    std::vector<double> logits;
    std::vector<WeightedRoute> routes;
  };

  void begin_token(const TrainingToken& given) {
    const size_t index = m_tokens.size();
    TokenState& token = m_tokens.emplace_back();
    token.x = Uncertain::exactly(given.x);
    token.dy = scaled(Uncertain::exactly(given.dy), m_layer.output_scale, m_layer.output_scale == 1 ? 0 : 1);
    token.routed_x = m_layer.latent > 0 ? apply_linear(m_latent_in, token.x) : token.x;
    token.routed_dy = m_layer.latent > 0 ? apply_transposed(m_latent_out, token.dy) : token.dy;
    const Uncertain logits = apply_linear(m_router, token.x);
    token.logits.assign(logits.centre.begin(), logits.centre.end());
    token.routes = route_token(m_layer.router, token.logits, m_tables);
    for (const auto& [expert, weight] : token.routes) m_passes[expert].push_back({index, weight});
    if (m_layer.shared.intermediate == 0) return;
    const double weight =
        m_layer.shared.gate.empty() ? 1 : 1 / (1 + std::exp(-apply_linear(m_shared_gate, token.x).centre[0]));
    m_passes[kSharedExpert].push_back({index, weight});
  }

  void run_identity(RoutePass& pass) const {
    const TokenState& token = m_tokens[pass.token];
    pass.output = scaled(token.routed_x, pass.weight, kRouteWeightRoundings + 1);
    pass.input_gradient = scaled(token.routed_dy, pass.weight, kRouteWeightRoundings + 1);
    pass.weighted_gradient =
        ExpertBackward::with_weight(inner_product(token.routed_dy, token.routed_x), pass.weight);
  }

  void run_expert(int id) {
    std::vector<RoutePass>& passes = m_passes.at(id);
    if (id >= m_layer.experts) {
      for (RoutePass& pass : passes) run_identity(pass);
      return;
    }
    const bool is_shared = id == kSharedExpert;
    ExpertBackward expert{.activation = is_shared ? m_layer.shared.activation : m_layer.activation,
                          .weight_on_input = !is_shared && m_layer.router.weight_on_input,
                          .up = m_read({LinearRole::up, id}),
                          .down = m_read({LinearRole::down, id})};
    if (expert.activation.gated) expert.gate = m_read({LinearRole::gate, id});
    for (RoutePass& pass : passes) {
      const TokenState& token = m_tokens[pass.token];
      expert.run(is_shared ? token.x : token.routed_x, is_shared ? token.dy : token.routed_dy, pass);
    }
  }

  // Takes the pass's terms into the result.
  RoutePass& collect(int expert, size_t token) {
    RoutePass& pass = *std::ranges::find(m_passes.at(expert), token, &RoutePass::token);
    for (auto& [role, term] : pass.terms) m_result.terms[{role, expert}].push_back(std::move(term));
    return pass;
  }

  // For each route, the slope of its weight's logarithm along one logit.
  std::vector<double> slopes_along(size_t logit, const TokenState& token) const {
    std::vector<double> slopes(token.routes.size());
    for (const double sign : {1.0, -1.0}) {
      std::vector<double> moved = token.logits;
      moved[logit] += sign * kSlopeStep;
      const std::vector<WeightedRoute> routes = route_token(m_layer.router, moved, m_tables);
      for (size_t r = 0; r < slopes.size(); ++r) {
        const auto same = std::ranges::find(routes, token.routes[r].expert, &WeightedRoute::expert);
        if (same == routes.end())
          throw std::invalid_argument("a token's experts are tied, so it has no gradient");
        slopes[r] += sign * std::log(same->weight) / (2 * kSlopeStep);
      }
    }
    return slopes;
  }

  Uncertain logit_gradients(const TokenState& token, const Uncertain& routes) const {
    double magnitude = 0;
    double weights = 0;
    for (const auto& [expert, weight] : token.routes) {
      magnitude += std::abs(routes.centre[expert]);
      weights += weight;
    }
    // How much of the sum over the routes each logit takes, in the terms that cancel.
    std::vector<double> shares(token.logits.size());
    if (m_layer.router.scoring == Scoring::softmax) {
      double sum = 0;
      for (const double logit : token.logits) sum += std::exp(logit);
      std::ranges::transform(token.logits, shares.begin(),
                             [&](double logit) { return std::exp(logit) / sum; });
    }
    for (const auto& [expert, weight] : token.routes) shares[expert] = weight / weights;

    Uncertain gradients(token.logits.size());
    for (size_t logit = 0; logit < gradients.size(); ++logit) {
      const std::vector<double> slopes = slopes_along(logit, token);
      double centre = 0;
      double variance =
          rounding_variance(std::abs(routes.centre[logit]) + shares[logit] * magnitude, kRouterRoundings);
      for (size_t r = 0; r < slopes.size(); ++r) {
        centre += slopes[r] * routes.centre[token.routes[r].expert];
        variance += slopes[r] * slopes[r] * routes.variance[token.routes[r].expert];
      }
      gradients.centre[logit] = static_cast<float>(centre);
      gradients.variance[logit] = static_cast<float>(variance);
    }
    return gradients;
  }

  // Adds the matrix's term, and returns the gradient of its input.
  Uncertain through(LinearRole role, const Linear& linear, GradientTerm term) {
    Uncertain gradient = apply_transposed(linear, term.output_gradient);
    m_result.terms[{role}].push_back(std::move(term));
    return gradient;
  }

  void add_shared_expert(size_t index, std::vector<Uncertain>& dx_parts) {
    const RoutePass& pass = collect(kSharedExpert, index);
    dx_parts.push_back(pass.input_gradient);
    if (m_layer.shared.gate.empty()) return;
    const auto [centre, variance] = pass.weighted_gradient;
    Uncertain logit(1);
    logit.centre[0] = static_cast<float>(centre * (1 - pass.weight));
    logit.variance[0] = static_cast<float>(variance + rounding_variance(centre, 2));
    dx_parts.push_back(through(LinearRole::shared_gate, m_shared_gate, {index, logit, m_tokens[index].x}));
  }

  void finish_token(size_t index) {
    const TokenState& token = m_tokens[index];
    TokenGradients& result = m_result.tokens.emplace_back();
    result.logits = apply_linear(m_router, token.x);
    result.routes = Uncertain(token.logits.size());
    std::vector<Uncertain> outputs;
    std::vector<Uncertain> dx_parts;
    for (const WeightedRoute& route : token.routes) {
      const RoutePass& pass = collect(route.expert, index);
      outputs.push_back(pass.output);
      dx_parts.push_back(pass.input_gradient);
      result.routes.centre[route.expert] = static_cast<float>(pass.weighted_gradient.centre);
      result.routes.variance[route.expert] = static_cast<float>(pass.weighted_gradient.variance);
    }
    Uncertain lightest =
        dx_parts[std::ranges::min_element(token.routes, {}, &WeightedRoute::weight) - token.routes.begin()];
    if (m_layer.latent > 0) {
      m_result.terms[{LinearRole::latent_out}].push_back({index, token.dy, sum_of(outputs)});
      dx_parts = {through(LinearRole::latent_in, m_latent_in, {index, sum_of(dx_parts), token.x})};
      lightest = apply_transposed(m_latent_in, lightest);
    }
    result.input_by_routed_experts = sum_of(dx_parts).centre;
    result.input_by_lightest_route = std::move(lightest.centre);

    Uncertain by_router =
        through(LinearRole::router, m_router, {index, logit_gradients(token, result.routes), token.x});
    // The logits' errors share their causes, and at worst those of all the routes add up.
    for (float& variance : by_router.variance) variance *= static_cast<float>(token.routes.size());
    dx_parts.push_back(std::move(by_router));
    if (m_layer.shared.intermediate > 0) add_shared_expert(index, dx_parts);
    result.input = sum_of(dx_parts);
  }

  const MoeLayer& m_layer;
  RouterTables m_tables;
  const LinearReader& m_read;
  Linear m_router;
  Linear m_latent_in;
  Linear m_latent_out;
  Linear m_shared_gate;
  std::vector<TokenState> m_tokens;
  std::map<int, std::vector<RoutePass>> m_passes;  // By expert.
  BlockGradients m_result;
};

}  // namespace

BlockGradients bound_gradients(const MoeLayer& layer, std::span<const TrainingToken> tokens,
                               std::span<const double> selection_bias, const LinearReader& read,
                               size_t threads) {
  return BlockBackward(layer, selection_bias, read).run(tokens, threads);
}

}  // namespace fmoe::reference
