#include "suites/train/stored_linears.hpp"

#include <fmt/format.h>

#include "suites/layer/block_trial.hpp"

namespace fmoe {
namespace {

using reference::LinearRole;

void add_linear(StoredLinear linear, const std::string& bias, std::vector<StoredLinear>& all) {
  if (linear.tensor.empty()) return;
  all.push_back(linear);
  if (bias.empty()) return;
  linear.is_bias = true;
  linear.depth = 1;
  linear.tensor = bias;
  linear.transposed = false;
  all.push_back(linear);
}

void add_expert_linears(const MoeLayer& layer, int expert, std::vector<StoredLinear>& all) {
  const bool is_shared = expert == reference::kSharedExpert;
  const Projections& names = is_shared ? layer.shared.projections : layer.projections;
  const bool is_gated = (is_shared ? layer.shared.activation : layer.activation).gated;
  const size_t inner = is_shared ? layer.shared.intermediate : layer.intermediate;
  const size_t outer = is_shared ? layer.hidden : layer.expert_width();
  const auto add = [&](LinearRole role, const std::string& pattern) {
    const bool is_down = role == LinearRole::down;
    StoredLinear linear{.id = {role, expert},
                        .rows = is_down ? outer : inner,
                        .depth = is_down ? inner : outer,
                        .tensor = tensor_name(pattern, layer.indices.front(), std::max(expert, 0)),
                        .transposed = names.transposed};
    if (!is_shared && names.stacked()) {
      linear.part = expert;
      linear.parts = layer.experts;
    }
    if (!is_down && is_gated && names.fused()) {
      linear.row_step = names.interleaved ? 2 : 1;
      if (role == LinearRole::up) linear.first_row = names.interleaved ? 1 : inner;
    }
    add_linear(linear, names.biased ? array_name(linear.tensor, "bias") : "", all);
  };
  if (is_gated) add(LinearRole::gate, names.gate);
  add(LinearRole::up, names.up);
  add(LinearRole::down, names.down);
}

std::vector<float> read_stored(const MoeLayer& layer, const fs::path& folder, const StoredLinear& linear) {
  const Buffer content = read_safetensor(folder, linear.tensor, linear.part, linear.parts).content;
  const std::span<const uint16_t> bits = content.as<uint16_t>();
  const size_t stored_rows = bits.size() / linear.depth;
  std::vector<float> values(linear.rows * linear.depth);
  std::vector<uint16_t> gathered(linear.depth);
  for (size_t row = 0; row < linear.rows; ++row) {
    const size_t stored = linear.first_row + row * linear.row_step;
    for (size_t i = 0; i < linear.depth && linear.transposed; ++i)
      gathered[i] = bits[i * stored_rows + stored];
    decode_hidden(layer, linear.transposed ? gathered : bits.subspan(stored * linear.depth, linear.depth),
                  std::span(values).subspan(row * linear.depth, linear.depth));
  }
  return values;
}

}  // namespace

std::string StoredLinear::description() const {
  const std::string bias = is_bias ? "the bias of " : "";
  if (id.role == LinearRole::router) return bias + "the gate";
  if (id.role == LinearRole::shared_gate) return "the shared expert's gate";
  if (id.role == LinearRole::latent_in) return "the projection before the latent experts";
  if (id.role == LinearRole::latent_out) return "the projection after the latent experts";
  return fmt::format(
      "{}{}'s {} projection", bias,
      id.expert == reference::kSharedExpert ? "the shared expert" : fmt::format("expert {}", id.expert),
      name_of(id.role));
}

void to_json(Json& json, const StoredLinear& linear) {
  json = {
      {"role", linear.id.role},        {"expert", linear.id.expert},  {"is_bias", linear.is_bias},
      {"rows", linear.rows},           {"depth", linear.depth},       {"tensor", linear.tensor},
      {"part", linear.part},           {"parts", linear.parts},       {"transposed", linear.transposed},
      {"first_row", linear.first_row}, {"row_step", linear.row_step}, {"description", linear.description()}};
}

std::vector<StoredLinear> stored_linears(const MoeLayer& layer) {
  const LayerTensors& names = layer.tensors;
  const auto named = [&](const std::string& pattern) { return tensor_name(pattern, layer.indices.front()); };
  std::vector<StoredLinear> all;
  const auto whole = [&](LinearRole role, const std::string& pattern, size_t rows, size_t depth) {
    return StoredLinear{.id = {role}, .rows = rows, .depth = depth, .tensor = named(pattern)};
  };
  StoredLinear router = whole(LinearRole::router, names.gate, layer.logits(), layer.hidden);
  router.transposed = names.gate_transposed;
  add_linear(router, named(names.gate_bias), all);
  add_linear(whole(LinearRole::shared_gate, layer.shared.gate, 1, layer.hidden), "", all);
  if (layer.latent > 0) {
    all.push_back(whole(LinearRole::latent_in, names.latent_in, layer.latent, layer.hidden));
    all.push_back(whole(LinearRole::latent_out, names.latent_out, layer.hidden, layer.latent));
  }
  if (layer.shared.intermediate > 0) add_expert_linears(layer, reference::kSharedExpert, all);
  for (int expert = 0; expert < layer.experts; ++expert) add_expert_linears(layer, expert, all);
  return all;
}

reference::Linear read_linear(const MoeLayer& layer, const fs::path& folder,
                              std::span<const StoredLinear> linears, reference::LinearId id) {
  reference::Linear result;
  for (const StoredLinear& linear : linears) {
    if (linear.id != id) continue;
    (linear.is_bias ? result.bias : result.weights) = read_stored(layer, folder, linear);
    result.rows = linear.rows;
    if (!linear.is_bias) result.depth = linear.depth;
  }
  return result;
}

}  // namespace fmoe
