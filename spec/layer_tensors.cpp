#include "spec/layer_tensors.hpp"

namespace fmoe {
namespace {

class TensorList {
 public:
  explicit TensorList(int index) : m_index(index) {}

  void add(const std::string& pattern, std::vector<int64_t> shape, int expert = 0) {
    if (!pattern.empty()) m_tensors.push_back({tensor_name(pattern, m_index, expert), std::move(shape)});
  }

  // `count` is zero for one expert with no axis of its own.
  void add_experts(const Projections& names, int count, int64_t width, int64_t intermediate) {
    for (int expert = 0; expert < (names.stacked() ? 1 : count); ++expert) {
      const auto add_matrix = [&](const std::string& name, int64_t rows, int64_t depth, bool is_down) {
        const bool transposed = names.flattened ? is_down : names.transposed;
        add(name, stacked(names, count, transposed ? std::vector{depth, rows} : std::vector{rows, depth}),
            expert);
        if (names.biased && !name.empty())
          add(array_name(name, "bias"), stacked(names, count, {rows}), expert);
      };
      if (!names.fused()) add_matrix(names.gate, intermediate, width, false);
      add_matrix(names.up, names.fused() ? 2 * intermediate : intermediate, width, false);
      add_matrix(names.down, width, intermediate, true);
    }
  }

  std::vector<BlockTensor> take() { return std::move(m_tensors); }

 private:
  static std::vector<int64_t> stacked(const Projections& names, int count, std::vector<int64_t> shape) {
    if (count == 0 || !names.stacked()) return shape;
    if (names.flattened) {
      shape.front() *= count;
    } else {
      shape.insert(shape.begin(), count);
    }
    return shape;
  }

  int m_index;
  std::vector<BlockTensor> m_tensors;
};

}  // namespace

std::vector<BlockTensor> block_tensors(const MoeLayer& layer, int index, int vocabulary) {
  using Shape = std::vector<int64_t>;
  const LayerTensors& names = layer.tensors;
  const int64_t hidden = layer.hidden;
  const int64_t logits = layer.logits();
  const int64_t choices = logits - layer.router.shared_routes;
  TensorList list(index);
  list.add(names.gate, names.gate_transposed ? Shape{hidden, logits} : Shape{logits, hidden});
  list.add(names.gate_bias, {logits});
  list.add(names.selection_bias, names.selection_bias_is_row ? Shape{1, choices} : Shape{choices});
  list.add(names.token_table, {vocabulary, layer.router.top_k});
  list.add(names.expert_scales, {logits});
  list.add(names.weight_scale, {1});
  list.add(names.latent_in, {layer.latent, hidden});
  list.add(names.latent_out, {hidden, layer.latent});
  list.add(names.output_bias, {hidden});
  for (const LayerNorm& norm : layer.norms) {
    const bool is_inside = norm.place == NormPlace::experts_input || norm.place == NormPlace::expert_output ||
                           norm.place == NormPlace::routed_output;
    const int64_t width = is_inside ? layer.expert_width() : hidden;
    list.add(norm.tensor, norm.per_expert ? Shape{layer.experts, width} : Shape{width});
  }
  if (const SharedExpert& shared = layer.shared; shared.intermediate > 0) {
    const int count = layer.router.shared_routes;
    list.add_experts(shared.projections, count, hidden, shared.intermediate / std::max(count, 1));
    list.add(shared.gate, {1, hidden});
  }
  list.add_experts(layer.projections, layer.experts, layer.expert_width(), layer.intermediate);
  return list.take();
}

}  // namespace fmoe
