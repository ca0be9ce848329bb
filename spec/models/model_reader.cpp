#include "spec/models/model_reader.hpp"

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/sorting.hpp"
#include "core/text.hpp"
#include "spec/models/kernel_shapes.hpp"
#include "spec/models/layer_reader.hpp"
#include "spec/models/sparse_layers.hpp"
#include "spec/models/storage_reader.hpp"

namespace fmoe::models {
namespace {

[[noreturn]] void refuse_as_dense(const Configuration& configuration) {
  throw DenseModel(
      configuration.complaint("it has no routed experts, so it describes a dense model or none"));
}

[[noreturn]] void refuse_unknown_type(const Configuration& configuration) {
  const std::string type = configuration.model_type();
  const std::string sign = configuration.sign_of_experts();
  if (sign.empty() && type.find("moe") == std::string::npos) refuse_as_dense(configuration);
  configuration.fail(
      fmt::format("{}, and so is its router{}; describe it in a family file (see docs/models.md)",
                  type.empty() ? "it has no model_type, so its family is unknown"
                               : fmt::format("model_type '{}' is unknown", type),
                  sign.empty() ? "" : fmt::format(", though {} shows that it has experts", sign)));
}

void require_experts(const FamilyValues& values) {
  const Configuration& configuration = values.configuration();
  const Stated experts = values.lookup("experts");
  if (!values.flag("enabled") || (experts.is_given() && *experts.value == 0)) refuse_as_dense(configuration);
  if (experts.is_given()) return;
  // Some types have dense members too, which leave the count out.
  const bool may_be_dense = configuration.sign_of_experts().empty();
  configuration.fail(fmt::format("it has no {}{}", experts.key,
                                 may_be_dense ? ", so it describes a dense model or none" : ""));
}

// A quantiser cannot have stored sizes that its groups do not divide, so such a configuration is wrong or
// padded.
void check_sizes(const Configuration& configuration, MoeLayer& layer) {
  if (!layer.storage.format) return;
  const Format format = *layer.storage.format;
  const int width = layer.expert_width();
  const bool fits =
      !why_unfit(format, layer.intermediate, width) && !why_unfit(format, width, layer.intermediate);
  const std::optional<Format> layout = kernel_layout(format);
  if (layout && (!fits || width % size_multiple(*layout) != 0)) {
    configuration.fail(fmt::format("{} needs H and I to be multiples of {}, not {} and {}",
                                   layer.storage.label, size_multiple(*layout), width, layer.intermediate));
  }
  if (!fits) layer.storage.format.reset();
}

void set_routing_by_token(MoeLayer& layer, bool by_token_id) {
  layer.router.by_token_id = by_token_id;
  layer.router.selection_bias = layer.router.selection_bias && !by_token_id;
  (by_token_id ? layer.tensors.selection_bias : layer.tensors.token_table).clear();
}

// Each kind of layer once, commonest first.
std::vector<MoeLayer> read_kinds(FamilyValues& values, const SparseLayers& sparse, ModelSource& source) {
  values.set_layer(sparse.layers.front().index);
  MoeLayer layer = read_layer(values);
  const StorageReader storage(values, layer);
  source.quantization_path = storage.side_file().string();
  const MoeLayer unstored = layer;
  std::vector<MoeLayer> kinds;
  for (const SparseLayer& next : sparse.layers) {
    if (kinds.empty() || values.depends_on_layer() || storage.depends_on_layer()) {
      values.set_layer(next.index);
      layer = values.depends_on_layer() ? read_layer(values) : unstored;
      storage.apply(layer, next.index);
      check_sizes(values.configuration(), layer);
    }
    MoeLayer routed = layer;
    set_routing_by_token(routed, next.by_token_id);
    add_to_its_kind(kinds, std::move(routed), next.index);
  }
  storage.require_targets_understood(kinds);
  sort_falling(kinds,
               [](const MoeLayer& kind) { return std::pair(!kind.router.by_token_id, kind.indices.size()); });
  return kinds;
}

// Records hold models by name, so the terms and their order must stay as they are for any layer that had one.
std::string name_digest(const Model& model) {
  std::string text;
  for (const Model& kind : kinds_of(model)) {
    const ExpertsShape& e = kind.experts;
    const RouterShape& r = kind.router;
    text += dump_json({e.experts, e.top_k, e.hidden, e.intermediate, e.activation, e.alpha, e.limit, r.kind,
                       r.renormalize, r.groups, r.top_groups, r.scale, kind.layer.storage.label});
    if (!kind.shapes_are_exact || e.weight_on_input) text += digest_of(kind.layer);
  }
  return digest(text);
}

}  // namespace

void add_to_its_kind(std::vector<MoeLayer>& kinds, MoeLayer layer, int index) {
  for (MoeLayer& kind : kinds) {
    layer.indices = kind.indices;
    if (layer != kind) continue;
    kind.indices.push_back(index);
    return;
  }
  layer.indices = {index};
  kinds.push_back(std::move(layer));
}

Model read_model(const Configuration& configuration, const Families& families, const Json* family) {
  if (family == nullptr) family = families.find_for(configuration);
  if (family == nullptr) refuse_unknown_type(configuration);
  const Json whole = families.complete(*family, configuration);
  FamilyValues values(whole, configuration);
  std::string type = configuration.model_type();
  if (type.empty()) type = one_line(text_at(whole, "/family"));
  if (const std::string why = values.text("refused"); !why.empty())
    configuration.fail(fmt::format("model_type '{}' cannot be checked: {}", type, why));
  require_experts(values);
  values.check_requirements();
  const SparseLayers sparse = sparse_layers(values);
  if (sparse.layers.empty()) refuse_as_dense(configuration);

  Model model{.layers = sparse.is_complete ? static_cast<int>(sparse.layers.size()) : 0,
              .source = {type, dump_json(configuration.top()), configuration.text_pointer(),
                         configuration.file().string()}};
  std::vector<MoeLayer> kinds = read_kinds(values, sparse, model.source);
  model.layer = std::move(kinds.front());
  model.other_layers.assign(kinds.begin() + 1, kinds.end());
  set_kernel_shapes(model);
  model.name = fmt::format("{}-{:.8}", type, name_digest(model));
  for (const Model& kind : kinds_of(model)) {
    if (!model.beyond_our_kernels.empty() || kind.beyond_our_kernels.empty()) continue;
    model.beyond_our_kernels =
        fmt::format("in layer {} {}", kind.layer.indices.front(), kind.beyond_our_kernels);
  }
  return model;
}

}  // namespace fmoe::models
