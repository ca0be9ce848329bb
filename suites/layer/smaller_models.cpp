#include "suites/layer/smaller_models.hpp"

#include "core/json.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

// The usual quantisers' largest block.
constexpr int kSmallestShard = 128;

int size_of(const MoeLayer& layer, LayerSize size) {
  const std::array sizes = {layer.hidden, layer.intermediate, layer.shared.intermediate, layer.experts};
  return sizes.at(static_cast<size_t>(size));
}

bool may_state(const std::string& key, LayerSize size) {
  if (size == LayerSize::hidden) return matches_any({"hidden_size", "dim", "d_model"}, key);
  const bool is_width = matches_any({"*intermediate*", "*ffn*", "*_dim"}, key) && !key.ends_with("head_dim");
  return size == LayerSize::experts ? !is_width && glob_match("*experts", key) : is_width;
}

std::optional<Model> with_size(const Model& model, LayerSize size, int value, const fs::path& scratch) {
  Json config = parse_json(model.source.config, "the model's configuration");
  for (const auto& [key, stated] : config[Json::json_pointer(model.source.text_pointer)].items()) {
    if (stated == size_of(model.layer, size) && may_state(key, size)) stated = value;
  }
  write_file(scratch / "config.json", dump_json(config));
  if (const fs::path beside = model.source.quantization_path; !beside.empty())
    write_file(scratch / beside.filename(), read_file(beside));
  try {
    Model smaller = find_model(scratch);
    smaller.name = model.name;
    smaller.source.quantization_path = model.source.quantization_path;
    smaller.other_layers.push_back(smaller.layer);
    for (const MoeLayer& kind : smaller.other_layers) {
      if (kind.indices.front() != model.layer.indices.front() || size_of(kind, size) != value) continue;
      smaller.layer = kind;
      return smaller;
    }
    return std::nullopt;
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<Model> smaller_models(const Model& model, LayerSize size, int ranks, const fs::path& scratch) {
  const std::array least = {2 * kSmallestShard, kSmallestShard * ranks, kSmallestShard * ranks,
                            std::max(8, ranks)};
  std::vector<Model> models;
  for (int value = least.at(static_cast<size_t>(size)); value < size_of(model.layer, size); value *= 2) {
    if (size == LayerSize::experts && value <= model.layer.router.top_k) continue;
    if (auto smaller = with_size(model, size, value, scratch)) models.push_back(std::move(*smaller));
  }
  return models;
}

}  // namespace fmoe
