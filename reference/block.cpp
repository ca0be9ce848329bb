#include "reference/block.hpp"

#include <cmath>
#include <numeric>

#include "reference/block_activation.hpp"
#include "reference/block_router.hpp"

namespace fmoe::reference {
namespace {

class WholeBlock {
 public:
  using Values = std::vector<double>;

  WholeBlock(const MoeLayer& layer, int index, const BlockWeights& weights)
      : m_layer(layer), m_index(index), m_weights(weights) {}

  Values output(const Values& x, int token_id) const {
    const std::vector<WeightedRoute> routes = routes_of(x, token_id);
    Values y = routed_output(x, routes);
    if (m_layer.shared.intermediate > 0) add_scaled(y, 1, shared_output(x, routes));
    add_scaled(y, 1, tensor(m_layer.tensors.output_bias));
    for (double& value : y) value *= m_layer.output_scale;
    return normed(NormPlace::output, y);
  }

 private:
  static void add_scaled(Values& sum, double factor, std::span<const double> term) {
    for (size_t i = 0; i < term.size(); ++i) sum[i] += factor * term[i];
  }

  static Values product(std::span<const double> matrix, bool transposed, const Values& x) {
    Values y(matrix.size() / x.size());
    for (size_t row = 0; row < y.size(); ++row) {
      for (size_t i = 0; i < x.size(); ++i)
        y[row] += x[i] * matrix[transposed ? i * y.size() + row : row * x.size() + i];
    }
    return y;
  }

  // Empty for a tensor that the model does not have.
  std::span<const double> tensor(const std::string& pattern, int expert = 0) const {
    if (pattern.empty()) return {};
    return m_weights.at(tensor_name(pattern, m_index, expert));
  }

  Values normed(NormPlace place, Values x, int expert = 0) const {
    for (const LayerNorm& norm : m_layer.norms) {
      if (norm.place != place) continue;
      const std::span<const double> weights =
          tensor(norm.tensor).subspan(norm.per_expert ? expert * x.size() : 0);
      const auto weigh = [&] {
        for (size_t i = 0; i < x.size(); ++i) x[i] *= weights[i] + norm.offset;
      };
      if (norm.weighs_first) weigh();
      const auto size = static_cast<double>(x.size());
      const double mean_square = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / size + norm.epsilon;
      for (double& value : x) value /= std::sqrt(norm.unit_length ? mean_square * size : mean_square);
      if (!norm.weighs_first) weigh();
    }
    return x;
  }

  // Expert `expert` of `count`.
  Values expert_output(const Projections& names, const LayerActivation& activation, int expert, int count,
                       const Values& x) const {
    const auto share_of = [&](const std::string& name) {
      const std::span<const double> all = tensor(name, expert);
      return names.stacked() ? all.subspan(all.size() / count * expert, all.size() / count) : all;
    };
    const auto project = [&](const std::string& name, const Values& input, bool is_down) {
      Values y = product(share_of(name), names.flattened ? is_down : names.transposed, input);
      if (names.biased) add_scaled(y, 1, share_of(array_name(name, "bias")));
      return y;
    };
    const Values up = project(names.up, x, false);
    const Values gate = names.fused() || names.gate.empty() ? up : project(names.gate, x, false);
    Values activated(names.fused() ? up.size() / 2 : up.size());
    const size_t stride = names.fused() && names.interleaved ? 2 : 1;
    const size_t first_up = stride == 2 ? 1 : up.size() - activated.size();
    for (size_t i = 0; i < activated.size(); ++i)
      activated[i] = activation_value(activation, gate[i * stride], up[first_up + i * stride]);
    return project(names.down, activated, true);
  }

  std::vector<WeightedRoute> routes_of(const Values& x, int token_id) const {
    const LayerTensors& names = m_layer.tensors;
    Values logits = product(tensor(names.gate), names.gate_transposed, normed(NormPlace::gate_input, x));
    add_scaled(logits, 1, tensor(names.gate_bias));
    RouterTables tables{.selection_bias = tensor(names.selection_bias),
                        .expert_scales = tensor(names.expert_scales),
                        .weight_scale = tensor(names.weight_scale)};
    const size_t top_k = m_layer.router.top_k;
    if (m_layer.router.by_token_id)
      tables.token_row = tensor(names.token_table).subspan(token_id * top_k, top_k);
    return route_token(m_layer.router, logits, tables);
  }

  Values routed_output(const Values& x, std::span<const WeightedRoute> routes) const {
    const bool is_latent = m_layer.latent > 0;
    const Values input = normed(NormPlace::experts_input,
                                is_latent ? product(tensor(m_layer.tensors.latent_in), false, x) : x);
    Values sum(input.size());
    for (const WeightedRoute& route : routes.first(m_layer.router.top_k)) {
      const bool weighs_input = m_layer.router.weight_on_input;
      Values y(input.size());
      add_scaled(y, weighs_input ? route.weight : 1, input);
      if (route.expert < m_layer.experts) {
        y = expert_output(m_layer.projections, m_layer.activation, route.expert, m_layer.experts, y);
        y = normed(NormPlace::expert_output, y, route.expert);
      }
      add_scaled(sum, weighs_input ? 1 : route.weight, y);
    }
    sum = normed(NormPlace::routed_output, sum);
    return is_latent ? product(tensor(m_layer.tensors.latent_out), false, sum) : sum;
  }

  Values shared_output(const Values& x, std::span<const WeightedRoute> routes) const {
    const SharedExpert& shared = m_layer.shared;
    const std::span<const WeightedRoute> weighed = routes.subspan(m_layer.router.top_k);
    const double gate =
        shared.gate.empty() ? 1 : 1 / (1 + std::exp(-product(tensor(shared.gate), false, x)[0]));
    const int count = std::max(m_layer.router.shared_routes, 1);
    Values sum(x.size());
    for (int expert = 0; expert < count; ++expert) {
      add_scaled(sum, gate * (weighed.empty() ? 1 : weighed[expert].weight),
                 expert_output(shared.projections, shared.activation, expert, count, x));
    }
    return normed(NormPlace::shared_output, sum);
  }

  const MoeLayer& m_layer;
  int m_index;
  const BlockWeights& m_weights;
};

}  // namespace

std::vector<double> block_output(const MoeLayer& layer, int index, const BlockWeights& weights,
                                 std::span<const double> x, int token_id) {
  return WholeBlock(layer, index, weights).output({x.begin(), x.end()}, token_id);
}

}  // namespace fmoe::reference
