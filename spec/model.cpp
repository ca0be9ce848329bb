#include "spec/model.hpp"

#include <functional>

#include <fmt/format.h>

#include "core/embedded.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "spec/ggml_types.hpp"
#include "spec/models/gguf_model.hpp"
#include "spec/models/hub_cache.hpp"
#include "spec/models/kernel_shapes.hpp"
#include "spec/models/model_files.hpp"
#include "spec/models/model_reader.hpp"
#include "spec/models/ollama_store.hpp"

namespace fmoe {

std::span<const EmbeddedFile> builtin_presets();

namespace {

// An entry gives each of its names in the format `stored`, and with a suffix in each format of `also`.
// `status` has a few milliseconds, so it reads only the entries that `is_wanted` picks.
std::vector<Model> read_presets(const std::function<bool(const Json& entry)>& is_wanted) {
  const Json file = parse_json(builtin_presets().front().text, builtin_presets().front().name);
  std::vector<Model> presets;
  for (const Json& entry : file["models"]) {
    if (!is_wanted(entry)) continue;
    std::vector<std::string> formats = entry.value("also", std::vector<std::string>{});
    formats.insert(formats.begin(), entry.value("stored", ""));
    std::vector<Model> variants;
    for (const std::string& format : formats) {
      Json config = entry["config"];
      config["dtype"] = "bfloat16";
      if (!format.empty()) config["quantization_config"] = file["quantizations"].at(format);
      variants.push_back(models::read_model({std::move(config), entry["names"][0]}, {}));
    }
    for (const Json& name : entry["names"]) {
      for (size_t i = 0; i < formats.size(); ++i)
        presets.emplace_back(variants[i]).name = name.get<std::string>() + (i == 0 ? "" : "-" + formats[i]);
    }
  }
  return presets;
}

bool has_same_cases(const Model& a, const Model& b) {
  return a.shapes_are_exact && b.shapes_are_exact && a.experts == b.experts && a.router == b.router &&
         a.layer.storage.label == b.layer.storage.label && a.format_name() == b.format_name();
}

Model named_as_its_preset(Model model) {
  if (kinds_of(model).size() > 1) return model;
  const auto is_as_wide = [&](const Json& entry) {
    return *models::Configuration(entry["config"], "").find("hidden_size").value == model.experts.hidden;
  };
  for (const Model& preset : read_presets(is_as_wide)) {
    if (!has_same_cases(preset, model)) continue;
    model.name = preset.name;
    if (model.layers == 0) model.layers = preset.layers;
    break;
  }
  return model;
}

// A label such as "quark" names a quantiser and not a format, so the descriptor's name goes before it.
std::string storage_words(const Storage& storage) {
  if (!storage.format || !storage.quantized) return storage.label;
  const std::string name = name_of(*storage.format);
  const bool says_width = storage.label.find_first_of("48") != std::string::npos ||
                          name.starts_with(split(storage.label, ' ').front() + "_int4");
  return says_width ? storage.label : name + " as " + storage.label;
}

}  // namespace

std::string Model::format_name() const {
  const bool is_ours = layer.storage.format && kernel_layout(*layer.storage.format) == experts.format;
  return is_ours ? name_of(experts.format) : layer.storage.label;
}

const std::vector<Model>& model_presets() {
  static const std::vector<Model> presets = read_presets([](const Json&) { return true; });
  return presets;
}

std::vector<Model> kinds_of(const Model& model) {
  std::vector<Model> kinds = {model};
  for (const MoeLayer& layer : model.other_layers) {
    // Every check has cases of the router that goes by token ids.
    if (models::own_router_kind(layer) == RouterKind::deepseek_v4_hash &&
        layer.storage == model.layer.storage)
      continue;
    Model kind{.name = model.name, .layer = layer, .layers = model.layers};
    if (layer.router.by_token_id) kind.layer.router = model.layer.router;
    models::set_kernel_shapes(kind);
    const auto same = std::ranges::find_if(kinds, [&](const Model& known) {
      return known.experts == kind.experts && known.router == kind.router &&
             known.layer.storage.label == layer.storage.label &&
             known.layer.storage.format == layer.storage.format && known.layer.ggml_types == layer.ggml_types;
    });
    if (same == kinds.end()) kinds.push_back(std::move(kind));
  }
  return kinds;
}

std::vector<Model> presets_and(const std::optional<Model>& model) {
  std::vector<Model> models = model_presets();
  if (!model || std::ranges::count(models, model->name, &Model::name) > 0) return models;
  const std::vector<Model> kinds = kinds_of(*model);
  if (std::ranges::all_of(kinds, &Model::shapes_are_exact))
    models.insert(models.end(), kinds.begin(), kinds.end());
  return models;
}

Model find_model(const std::string& name_or_path) {
  std::error_code ignored;
  // What is on disk comes first: a folder that is named after a preset may hold another quantisation.
  if (std::filesystem::exists(name_or_path, ignored))
    return named_as_its_preset(models::read_model_files(name_or_path));
  const std::string wanted = lower(name_or_path);
  const auto may_have_it = [&](const Json& entry) {
    return std::ranges::any_of(entry["names"],
                               [&](const Json& name) { return wanted.starts_with(name.get<std::string>()); });
  };
  for (const Model& preset : read_presets(may_have_it)) {
    if (preset.name == wanted) return preset;
  }
  if (const auto snapshot = models::cached_snapshot(name_or_path))
    return named_as_its_preset(models::read_model_files(*snapshot));
  if (auto model = models::read_ollama_model(name_or_path)) return *model;
  std::vector<std::string> names;
  for (const Model& preset : model_presets()) names.push_back(preset.name);
  throw UsageError(
      fmt::format("unknown model '{}': it is no file or folder, nor in the Hugging Face cache {} or among "
                  "ollama's models "
                  "(nothing is downloaded), and the presets are {}",
                  name_or_path, models::hub_cache().string(), join(names, ", ")));
}

std::string summary_of(const MoeLayer& layer) {
  if (is_of_unknown_architecture(layer))
    return fmt::format("E={} H={}, {}", layer.experts, layer.hidden, layer.storage.label);
  const std::string shared =
      layer.is_gguf() && layer.shared.intermediate > 0
          ? ", shared expert " + models::ggml_type_words(layer, layer.shared.projections)
          : "";
  return fmt::format(
      "E={} k={} H={} I={}, {}{}, {} router, {}{}", layer.experts, layer.router.top_k, layer.hidden,
      layer.intermediate, layer.latent > 0 ? fmt::format("latent {}, ", layer.latent) : "",
      models::activation_words(layer), models::router_words(layer), storage_words(layer.storage), shared);
}

}  // namespace fmoe
