#include "harness/ggml/block_graph.hpp"

#include <limits>

namespace fmoe::ggml {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLeastWeightSum = 0x1p-14F;

// Shapes are in ggml's order, with the innermost first.
class GraphBuilder {
 public:
  GraphBuilder(const Api& api, const GgmlBlock& block, const Weights& weights, Context* context,
               int64_t tokens)
      : m_api(api),
        m_block(block),
        m_router(block.router),
        m_weights(weights),
        m_context(context),
        m_tokens(tokens) {}

  Tensor* whole_block(Tensor* x) {
    Tensor* y = routed_experts(x);
    if (m_weights.find("ffn_up_shexp.weight") != nullptr) y = apply(m_api.add, y, shared_expert(x));
    return expand(y);
  }

  Graph* graph() const { return m_graph; }

 private:
  struct Routes {
    Tensor* ids;      // [k, T]
    Tensor* weights;  // [1, k, T]
  };

  template <typename... Parameters, typename... Arguments>
  Tensor* apply(Tensor* (*operation)(Context*, Parameters...), Arguments... arguments) const {
    return operation(m_context, static_cast<Parameters>(arguments)...);
  }

  Tensor* reshape(Tensor* tensor, int64_t a, int64_t b, int64_t c = 1, int64_t d = 1) const {
    return apply(m_api.reshape_4d, tensor, a, b, c, d);
  }

  // Nodes run in the order in which they join the graph.
  Tensor* expand(Tensor* tensor) const {
    m_api.build_forward_expand(m_graph, tensor);
    return tensor;
  }

  Tensor* plus_bias(Tensor* values, const char* name) const {
    Tensor* bias = m_weights.find(name);
    return bias == nullptr ? values : apply(m_api.add, values, bias);
  }

  Tensor* in_best_groups(Tensor* ranks) const {
    if (m_api.fill == nullptr)
      throw Undrivable("its ggml is older than llama.cpp's present routing by groups");
    const int64_t size = m_block.experts / m_router.groups;
    Tensor* groups = reshape(ranks, size, m_router.groups, m_tokens);
    Tensor* best_two = apply(m_api.get_rows, reshape(groups, 1, size, m_router.groups, m_tokens),
                             apply(m_api.argsort_top_k, groups, 2));
    Tensor* sums = apply(m_api.sum_rows, reshape(best_two, 2, m_router.groups, m_tokens));
    Tensor* chosen =
        apply(m_api.argsort_top_k, reshape(sums, m_router.groups, m_tokens), m_router.top_groups);
    Tensor* kept = apply(m_api.get_rows, groups, chosen);
    return reshape(apply(m_api.set_rows, apply(m_api.fill, groups, -kInfinity), kept, chosen),
                   m_block.experts, m_tokens);
  }

  Tensor* renormalized(Tensor* weights, bool are_logits) const {
    Tensor* rows = reshape(weights, m_router.top_k, m_tokens);
    Tensor* shares = are_logits
                         ? apply(m_api.soft_max, rows)
                         : apply(m_api.div, rows,
                                 apply(m_api.clamp, apply(m_api.sum_rows, rows), kLeastWeightSum, kInfinity));
    return reshape(shares, 1, m_router.top_k, m_tokens);
  }

  Routes route(Tensor* x) const {
    Tensor* logits = plus_bias(dense("ffn_gate_inp", x), "ffn_gate_inp.bias");
    const bool is_softmax = m_router.scoring == Scoring::softmax;
    // GPT-OSS takes its softmax over the chosen logits alone.
    const bool weighs_logits = is_softmax && m_router.selects_on_logits;
    Tensor* scores = weighs_logits ? logits : apply(is_softmax ? m_api.soft_max : m_api.sigmoid, logits);
    Tensor* ranks = plus_bias(m_router.selects_on_logits ? logits : scores, "exp_probs_b.bias");
    Tensor* ids =
        apply(m_api.argsort_top_k, m_router.groups > 1 ? in_best_groups(ranks) : ranks, m_router.top_k);
    Tensor* weights = apply(m_api.get_rows, reshape(scores, 1, m_block.experts, m_tokens), ids);
    if (m_router.renormalize) weights = renormalized(weights, weighs_logits);
    if (m_router.scale != 1) weights = apply(m_api.scale, weights, m_router.scale);
    return {ids, expand(weights)};
  }

  Tensor* dense(const std::string& name, Tensor* x) const {
    return apply(m_api.mul_mat, m_weights.find(name + ".weight"), x);
  }

  Tensor* by_expert(const std::string& name, Tensor* x, Tensor* ids) const {
    Tensor* product = apply(m_api.mul_mat_id, m_weights.find(name + ".weight"), x, ids);
    Tensor* bias = m_weights.find(name + ".bias");
    return bias == nullptr ? product : apply(m_api.add_id, product, bias, ids);
  }

  // `gate` is null for the one activation that has none.
  Tensor* activate(Tensor* gate, Tensor* up) const {
    const LayerActivation& activation = m_block.activation;
    if (gate == nullptr) return apply(m_api.sqr, apply(m_api.relu, up));
    if (activation.up_offset == 0) return apply(m_api.swiglu_split, gate, up);
    return apply(m_api.swiglu_oai, gate, up, activation.alpha, activation.limit);
  }

  // Gate for 0, and up for 1.
  Tensor* half_of(Tensor* fused, size_t half) const {
    const int64_t inner = m_block.intermediate;
    const int64_t top_k = m_router.top_k;
    const size_t route = 2 * inner * sizeof(float);
    if (!m_block.interleaved) {
      return apply(m_api.view_4d, fused, inner, top_k, m_tokens, 1, route, top_k * route,
                   m_tokens * top_k * route, half * route / 2);
    }
    Tensor* alternate = apply(m_api.view_4d, fused, 1, inner, top_k, m_tokens, 2 * sizeof(float), route,
                              top_k * route, half * sizeof(float));
    return reshape(apply(m_api.cont, alternate), inner, top_k, m_tokens);
  }

  Tensor* routed_activations(Tensor* x, Tensor* ids) const {
    if (m_weights.find("ffn_gate_up_exps.weight") != nullptr) {
      Tensor* fused = by_expert("ffn_gate_up_exps", x, ids);
      return activate(half_of(fused, 0), half_of(fused, 1));
    }
    return activate(m_block.activation.gated ? by_expert("ffn_gate_exps", x, ids) : nullptr,
                    by_expert("ffn_up_exps", x, ids));
  }

  Tensor* sum_of_routes(Tensor* outputs) const {
    const size_t route = m_block.hidden * sizeof(float);
    std::vector<Tensor*> views(m_router.top_k);
    for (size_t i = 0; i < views.size(); ++i)
      views[i] =
          expand(apply(m_api.view_2d, outputs, m_block.hidden, m_tokens, views.size() * route, i * route));
    if (views.size() == 1) return apply(m_api.cont, views.front());
    Tensor* sum = views.front();
    for (size_t i = 1; i < views.size(); ++i) sum = expand(apply(m_api.add, sum, views[i]));
    return sum;
  }

  Tensor* routed_experts(Tensor* x) const {
    const auto [ids, weights] = route(x);
    Tensor* inputs = reshape(x, m_block.hidden, 1, m_tokens);
    if (m_router.weight_on_input) {
      Tensor* repeated = apply(m_api.repeat_4d, inputs, m_block.hidden, m_router.top_k, m_tokens, 1);
      inputs = apply(m_api.mul, repeated, weights);
    }
    Tensor* outputs = by_expert("ffn_down_exps", routed_activations(inputs, ids), ids);
    return sum_of_routes(expand(m_router.weight_on_input ? outputs : apply(m_api.mul, outputs, weights)));
  }

  Tensor* shared_expert(Tensor* x) const {
    Tensor* gate = m_block.activation.gated ? dense("ffn_gate_shexp", x) : nullptr;
    Tensor* output = dense("ffn_down_shexp", activate(gate, dense("ffn_up_shexp", x)));
    if (m_weights.find("ffn_gate_inp_shexp.weight") == nullptr) return output;
    return apply(m_api.mul, output, apply(m_api.sigmoid, dense("ffn_gate_inp_shexp", x)));
  }

  const Api& m_api;
  const GgmlBlock& m_block;
  const LayerRouter& m_router;
  const Weights& m_weights;
  Context* m_context;
  int64_t m_tokens;
  Graph* m_graph = m_api.new_graph(m_context);
};

}  // namespace

BlockGraph build_block_graph(const Api& api, const GgmlBlock& block, const Weights& weights, int64_t tokens) {
  OwnedContext context = new_context(api);
  Tensor* x = new_tensor(api, context.get(), kF32, {block.hidden, tokens});
  api.set_input(x);
  GraphBuilder builder(api, block, weights, context.get(), tokens);
  Tensor* y = builder.whole_block(x);
  api.set_output(y);
  return {std::move(context), builder.graph(), x, y};
}

}  // namespace fmoe::ggml
