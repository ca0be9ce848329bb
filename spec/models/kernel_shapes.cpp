#include "spec/models/kernel_shapes.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "spec/ggml_types.hpp"

namespace fmoe::models {
namespace {

// Engines run all such routers with one epsilon, whatever each model's own code adds.
constexpr double kNegligibleEpsilon = 1e-6;

bool keeps_some_groups(const LayerRouter& router) { return router.top_groups < router.groups; }

// What none of our routers does.
std::vector<std::string> foreign_traits(const LayerRouter& router) {
  std::vector<std::string> traits;
  if (router.identity_experts > 0) traits.emplace_back("identity experts");
  if (router.shared_routes > 0) traits.emplace_back("weights for shared experts");
  if (router.logit_scale != 1) traits.emplace_back("scaled logits");
  if (router.logit_cap > 0) traits.emplace_back("capped logits");
  if (router.selection_bias && router.selects_on_logits) traits.emplace_back("a bias on its logits");
  if (router.epsilon > kNegligibleEpsilon) traits.emplace_back("a large epsilon");
  return traits;
}

std::optional<RouterKind> own_softmax_kind(const MoeLayer& layer) {
  const LayerRouter& router = layer.router;
  if (router.selection_bias || keeps_some_groups(router) || router.scale != 1) return std::nullopt;
  if (!layer.tensors.expert_scales.empty())
    return router.renormalize ? std::optional(RouterKind::gemma4) : std::nullopt;
  return router.gate_bias && router.renormalize ? RouterKind::gpt_oss : RouterKind::softmax;
}

std::string why_beyond(const MoeLayer& layer, bool has_layout) {
  if (!own_router_kind(layer)) return "its router is " + router_words(layer);
  if (!own_activation(layer)) return "its activation is " + activation_words(layer);
  if (std::ranges::count(layer.norms, NormPlace::expert_output, &LayerNorm::place) > 0)
    return "each expert's output is normalised";
  return has_layout ? "" : "its experts are stored as " + layer.storage.label;
}

}  // namespace

std::optional<RouterKind> own_router_kind(const MoeLayer& layer) {
  const LayerRouter& router = layer.router;
  if (!foreign_traits(router).empty() || !layer.tensors.weight_scale.empty()) return std::nullopt;
  if (router.scoring == Scoring::softmax) return router.by_token_id ? std::nullopt : own_softmax_kind(layer);
  if (!layer.tensors.expert_scales.empty()) return std::nullopt;
  if (router.scoring == Scoring::sqrt_softplus && router.renormalize && !keeps_some_groups(router)) {
    if (router.by_token_id) return RouterKind::deepseek_v4_hash;
    if (router.selection_bias) return RouterKind::deepseek_v4;
  }
  if (router.scoring != Scoring::sigmoid || router.by_token_id) return std::nullopt;
  if (keeps_some_groups(router) && router.group_rank != (router.selection_bias ? 2 : 1)) return std::nullopt;
  return router.selection_bias ? RouterKind::grouped_sigmoid : RouterKind::grouped_max;
}

std::optional<Activation> own_activation(const MoeLayer& layer) {
  const LayerActivation& a = layer.activation;
  if (!a.gated || a.gate_cap > 0 || a.up_cap > 0) return std::nullopt;
  if (a.curve == Curve::silu && static_cast<float>(a.alpha) == ExpertsShape{}.alpha && a.up_offset == 1 &&
      a.limit > 0 && !a.limits_after_curve)
    return layer.projections.interleaved ? Activation::gpt_oss_swiglu : Activation::swigluoai;
  if (a.alpha != 1 || a.up_offset != 0) return std::nullopt;
  if (a.curve == Curve::silu && a.limit > 0)
    return a.limits_after_curve ? Activation::silu_then_clamp : Activation::silu_clamp;
  if (a.limit > 0 || a.curve == Curve::relu2) return std::nullopt;
  return from_name<Activation>(name_of(a.curve));
}

void set_kernel_shapes(Model& model) {
  const MoeLayer& layer = model.layer;
  const LayerRouter& router = layer.router;
  std::optional<Format> layout = layer.storage.format ? kernel_layout(*layer.storage.format) : std::nullopt;
  const bool fits = !layout || (layer.expert_width() % size_multiple(*layout) == 0 &&
                                layer.intermediate % size_multiple(*layout) == 0);
  model.router = {.kind = own_router_kind(layer).value_or(RouterKind::softmax),
                  .top_k = router.top_k,
                  .experts = layer.experts,
                  .renormalize = router.renormalize,
                  .scale = static_cast<float>(router.scale)};
  if (router.scoring == Scoring::sigmoid) {
    model.router.groups = router.groups;
    model.router.top_groups = router.top_groups;
  }
  model.experts = {.top_k = router.top_k,
                   .experts = layer.experts,
                   .hidden = layer.expert_width(),
                   .intermediate = layer.intermediate,
                   .activation = own_activation(layer).value_or(Activation::silu),
                   .weight_on_input = router.weight_on_input,
                   .format = fits ? layout.value_or(Format::bf16) : Format::bf16};
  if (layer.activation.limit > 0) model.experts.limit = static_cast<float>(layer.activation.limit);
  model.shapes_are_exact = why_beyond(layer, true).empty() && !is_of_unknown_architecture(layer);
  model.beyond_our_kernels = why_beyond(layer, layout.has_value());
  if (model.beyond_our_kernels.empty() && !fits) {
    model.shapes_are_exact = false;
    model.beyond_our_kernels = fmt::format("its experts are {} with an H or I that is no multiple of {}",
                                           layer.storage.label, size_multiple(*layout));
  }
}

std::string router_words(const MoeLayer& layer) {
  if (const auto kind = own_router_kind(layer)) return name_of(*kind);
  const LayerRouter& router = layer.router;
  std::vector<std::string> traits = foreign_traits(router);
  if (router.selection_bias && !router.selects_on_logits) traits.emplace_back("a selection bias");
  if (keeps_some_groups(router))
    traits.push_back(fmt::format("{} of {} groups", router.top_groups, router.groups));
  if (router.scale != 1) traits.push_back(fmt::format("a scale of {:g}", router.scale));
  return name_of(router.scoring) + (traits.empty() ? "" : " (with " + join(traits, "; ") + ")");
}

std::string activation_words(const MoeLayer& layer) {
  if (const auto activation = own_activation(layer)) return name_of(*activation);
  const LayerActivation& a = layer.activation;
  if (!a.gated) return "ungated " + name_of(a.curve);
  if (a.gate_cap > 0 || a.up_cap > 0) return "soft-capped " + name_of(a.curve);
  return name_of(a.curve) + (a == LayerActivation{.curve = a.curve} ? "" : " with constants of its own");
}

}  // namespace fmoe::models
