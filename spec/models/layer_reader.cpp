#include "spec/models/layer_reader.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe::models {
namespace {

constexpr int kMostExperts = 4096;
constexpr int kMostWidth = 1 << 17;
constexpr double kLargestConstant = 1000;

template <typename Enum>
Enum one_of(const FamilyValues& values, const std::string& name, const std::string& what,
            const std::string& key) {
  if (!contains(names_of(Enum{}), name)) {
    const auto names = names_of(Enum{});
    values.configuration().fail(fmt::format("the {} '{:.40}' is unknown: {} must be one of {}", what, name,
                                            key, join({names.begin(), names.end()}, ", ")));
  }
  return from_name<Enum>(name);
}

// A name that starts with a dot is in the block; any other is in the layer.
std::string in_checkpoint(const FamilyValues& values, const std::string& name) {
  if (name.empty()) return name;
  const std::string block = name.starts_with('.') ? values.text("tensors.block") : "";
  std::string pattern = join(split(layers_prefix(values) + ".{layer}." + block + "." + name, '.'), ".");
  try {
    tensor_name(pattern, 0);
  } catch (const fmt::format_error&) {
    values.configuration().fail(
        fmt::format("the family's tensor {} may have only {{expert}} in braces", name));
  }
  return pattern;
}

std::string tensor(const FamilyValues& values, const std::string& field, bool is_needed = false) {
  const std::string name = values.text(field);
  if (is_needed && name.empty()) values.configuration().fail("the family has no " + field);
  return in_checkpoint(values, name);
}

LayerActivation read_activation(const FamilyValues& values) {
  std::string curve = lower(values.text("activation.curve"));
  if (curve == "swish") curve = "silu";
  if (curve == "gelu_pytorch_tanh" || curve == "gelu_new" || curve == "gelu_fast") curve = "gelu_tanh";
  return {.curve = one_of<Curve>(values, curve, "activation", values.lookup("activation.curve").key),
          .gated = values.flag("activation.gated"),
          .alpha = values.number("activation.alpha", 0.001, kLargestConstant),
          .limit = values.number("activation.limit", 0, kLargestConstant),
          .limits_after_curve = values.flag("activation.limits_after_curve"),
          .up_offset = values.number("activation.up_offset", -kLargestConstant, kLargestConstant),
          .gate_cap = values.number("activation.gate_cap", 0, kLargestConstant),
          .up_cap = values.number("activation.up_cap", 0, kLargestConstant)};
}

void read_groups(const FamilyValues& values, int choices, LayerRouter& router) {
  router.groups = values.count("router.groups", 1, std::max(choices / 2, 1));
  router.top_groups = values.count("router.top_groups", 0, router.groups);
  if (router.top_groups == 0) router.top_groups = router.groups;
  router.group_rank = values.count("router.group_rank", 1, 2);
  if (choices % router.groups != 0 || choices / router.groups * router.top_groups < router.top_k) {
    values.configuration().fail(
        fmt::format("{} must divide the experts, and {} groups must hold enough of them",
                    values.lookup("router.groups").key, values.lookup("router.top_groups").key));
  }
}

LayerRouter read_router(const FamilyValues& values, int experts) {
  const int identities = values.count("router.identity_experts", 0, kMostExperts);
  LayerRouter router{.top_k = values.count("top_k", 1, std::min(experts + identities, 32)),
                     .identity_experts = identities,
                     .shared_routes = values.flag("router.weighs_shared")
                                          ? values.count("shared.count", 0, kMostExperts)
                                          : 0,
                     .gate_bias = values.flag("router.gate_bias"),
                     .logit_scale = values.number("router.logit_scale", 0.001, kLargestConstant),
                     .logit_cap = values.number("router.logit_cap", 0, kLargestConstant),
                     .scoring = one_of<Scoring>(values, lower(values.text("router.scoring")),
                                                "scoring function", values.lookup("router.scoring").key),
                     .jitter = values.number("router.jitter", 0, 1),
                     .selection_bias = values.flag("router.selection_bias"),
                     .selects_on_logits = values.flag("router.selects_on_logits"),
                     .renormalize = values.flag("router.renormalize"),
                     .epsilon = values.number("router.epsilon", 0, 1),
                     .scale = values.number("router.scale", 0.001, kLargestConstant),
                     .weight_on_input = values.flag("router.weight_on_input")};
  read_groups(values, experts + identities, router);
  return router;
}

SharedExpert read_shared(const FamilyValues& values, LayerActivation activation) {
  const int count = values.count("shared.count", 0, kMostExperts);
  const int intermediate = count == 0 ? 0 : count * values.count("shared.intermediate", 0, kMostWidth);
  if (intermediate == 0) return {};
  // A negative limit stands for that of the routed experts.
  const double limit = values.number("shared.limit", -1, kLargestConstant);
  if (limit >= 0) activation.limit = limit;
  return {.intermediate = intermediate,
          .activation = activation,
          .projections = read_projections(values, "tensors.shared", activation.gated),
          .gate = tensor(values, "tensors.shared_gate")};
}

std::vector<LayerNorm> read_norms(const FamilyValues& values) {
  std::vector<LayerNorm> norms;
  for (const auto& item : values.family()["norms"].items()) {
    const auto place = one_of<NormPlace>(values, item.key(), "place", "each key of the family's norms");
    const std::string norm = "norms." + item.key();
    if (!values.flag(norm + ".enabled")) continue;
    norms.push_back({.place = place,
                     .tensor = tensor(values, norm + ".tensor", true),
                     .epsilon = values.number(norm + ".epsilon", 0, 1),
                     .offset = values.number(norm + ".offset", 0, 1),
                     .weighs_first = values.flag(norm + ".weighs_first"),
                     .per_expert = values.flag(norm + ".per_expert"),
                     .unit_length = values.flag(norm + ".unit_length")});
  }
  return norms;
}

LayerTensors read_tensors(const FamilyValues& values, const MoeLayer& layer) {
  const auto needed_if = [&](bool is_needed, const std::string& field) {
    return is_needed ? tensor(values, field, true) : "";
  };
  return {.block = in_checkpoint(values, "."),
          .gate = tensor(values, "tensors.gate", true),
          .gate_transposed = values.flag("tensors.gate_transposed"),
          .gate_bias = needed_if(layer.router.gate_bias, "tensors.gate_bias"),
          .selection_bias = needed_if(layer.router.selection_bias, "tensors.selection_bias"),
          .selection_bias_is_row = values.flag("tensors.selection_bias_is_row"),
          .token_table = tensor(values, "tensors.token_table"),
          .expert_scales = tensor(values, "tensors.expert_scales"),
          .weight_scale = tensor(values, "tensors.weight_scale"),
          .latent_in = needed_if(layer.latent > 0, "tensors.latent_in"),
          .latent_out = needed_if(layer.latent > 0, "tensors.latent_out"),
          .output_bias = tensor(values, "tensors.output_bias")};
}

}  // namespace

std::string layers_prefix(const FamilyValues& values) {
  std::string prefix = values.text("tensors.layers");
  if (values.configuration().text_pointer().empty()) return prefix;
  const std::string wrapped = values.text("tensors.wrapped_layers");
  return wrapped.empty() ? "language_model." + prefix : wrapped;
}

Projections read_projections(const FamilyValues& values, const std::string& field, bool gated) {
  const std::string module = values.text(field + ".module");
  if (module.empty()) return {};
  const auto name = [&](const char* part) {
    return in_checkpoint(values, module + "." + values.text(field + part));
  };
  return {.gate = gated ? name(".gate") : "",
          .up = name(".up"),
          .down = name(".down"),
          .biased = values.flag(field + ".biased"),
          .interleaved = values.flag(field + ".interleaved"),
          .transposed = values.flag(field + ".transposed"),
          .flattened = values.flag(field + ".flattened")};
}

MoeLayer read_layer(const FamilyValues& values) {
  MoeLayer layer{.experts = values.count("experts", 1, kMostExperts)};
  layer.router = read_router(values, layer.experts);
  layer.hidden = values.count("hidden", 1, kMostWidth);
  layer.intermediate = values.count("intermediate", 1, kMostWidth);
  layer.latent = values.count("latent", 0, kMostWidth);
  layer.activation = read_activation(values);
  layer.projections = read_projections(values, "tensors.experts", layer.activation.gated);
  if (layer.projections.up.empty()) values.configuration().fail("the family has no tensors.experts.module");
  layer.shared = read_shared(values, layer.activation);
  layer.norms = read_norms(values);
  layer.output_scale = values.number("output_scale", 0.001, kLargestConstant);
  layer.tensors = read_tensors(values, layer);
  return layer;
}

}  // namespace fmoe::models
