#include "spec/layer.hpp"

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/json.hpp"

namespace fmoe {
namespace {

Json terms_of(const LayerActivation& a) {
  return {a.curve, a.gated, a.alpha, a.limit, a.limits_after_curve, a.up_offset, a.gate_cap, a.up_cap};
}

Json terms_of(const Storage& storage) {
  const InputScheme& in = storage.inputs;
  return {storage.label,  storage.format ? name_of(*storage.format) : "",
          in.type,        in.scale,
          in.group,       in.is_static,
          in.power_of_two};
}

Json terms_of(const Projections& p) {
  return {p.gate, p.up, p.down, p.biased, p.interleaved, p.transposed, p.flattened};
}

Json terms_of(const LayerRouter& r) {
  return {r.top_k,      r.identity_experts, r.shared_routes,     r.by_token_id,
          r.gate_bias,  r.logit_scale,      r.logit_cap,         r.scoring,
          r.jitter,     r.selection_bias,   r.selects_on_logits, r.groups,
          r.top_groups, r.group_rank,       r.renormalize,       r.epsilon,
          r.scale,      r.weight_on_input};
}

}  // namespace

std::string tensor_name(const std::string& pattern, int layer, int expert) {
  return fmt::format(fmt::runtime(pattern), fmt::arg("layer", layer), fmt::arg("expert", expert));
}

std::string array_name(const std::string& weight, const std::string& array) {
  if (weight.ends_with(".weight")) return weight.substr(0, weight.rfind('.') + 1) + array;
  return array == "weight" ? weight : weight + "_" + array;
}

std::string digest_of(const MoeLayer& layer) {
  const SharedExpert& shared = layer.shared;
  const LayerTensors& t = layer.tensors;
  Json terms = {layer.experts,
                layer.hidden,
                layer.intermediate,
                layer.latent,
                terms_of(layer.router),
                terms_of(layer.activation),
                terms_of(layer.storage),
                terms_of(layer.projections),
                shared.intermediate,
                terms_of(shared.activation),
                terms_of(shared.storage),
                terms_of(shared.projections),
                shared.gate,
                layer.output_scale,
                layer.dtype,
                t.block,
                t.expert_scales,
                t.weight_scale,
                t.output_bias};
  for (const LayerNorm& n : layer.norms)
    terms.push_back({n.place, n.epsilon, n.offset, n.weighs_first, n.per_expert, n.unit_length});
  if (layer.is_gguf()) terms.push_back(layer.ggml_types);
  return digest(dump_json(terms));
}

}  // namespace fmoe
