#include "spec/models/storage_reader.hpp"

#include <fmt/format.h>

#include "core/files.hpp"
#include "core/text.hpp"
#include "spec/models/layer_reader.hpp"

namespace fmoe::models {
namespace {

constexpr const char* kModelOptFile = "hf_quant_config.json";

Storage unquantized_in(const std::string& dtype) {
  if (dtype == "bfloat16") return {"bf16", Format::bf16};
  return {dtype, dtype == "float16" ? find_format("fp16") : std::nullopt};
}

std::string stated_dtype(const Configuration& configuration) {
  Stated stated = configuration.find("dtype");
  if (!stated.is_given()) stated = configuration.find("torch_dtype");
  if (!stated.is_given()) return "bfloat16";
  if (!stated.value->is_string()) configuration.fail_value(stated, "a string");
  std::string dtype = one_line(lower(stated.value->get<std::string>()));
  if (dtype.starts_with("torch.")) dtype.erase(0, dtype.find('.') + 1);
  return dtype == "bf16" ? "bfloat16" : dtype;
}

std::string spelling_of(const Storage& storage) {
  if (!storage.quantized) return "unquantised";
  return storage.format ? name_of(*storage.format) : storage.label;
}

std::vector<std::string> parts_of(const Projections& projections) {
  if (projections.gate.empty()) return {"up", "down"};
  return {"gate", "up", "down"};
}

}  // namespace

StorageReader::StorageReader(const FamilyValues& values, const MoeLayer& layer)
    : m_values(values),
      m_dtype(stated_dtype(values.configuration())),
      m_unquantized(unquantized_in(m_dtype)),
      m_layers_prefix(layers_prefix(values)),
      m_prefixes{m_layers_prefix},
      m_blocks{values.text("tensors.block")} {
  // DeepSeek's own configurations give the weights' type here, and compute in bf16.
  if (!m_dtype.ends_with("float16") && m_dtype != "float32") m_dtype = "bfloat16";
  add_once(m_prefixes, std::string("model.layers"));
  if (!values.configuration().text_pointer().empty()) {
    for (const char* prefix : {"model.language_model.layers", "language_model.model.layers"})
      add_once(m_prefixes, std::string(prefix));
  }
  for (const Json& alias : values.family()["tensors"]["block_aliases"]) {
    if (!alias.is_string())
      values.configuration().fail_value({&alias, "each of tensors.block_aliases"}, "a string");
    m_blocks.push_back(alias.get<std::string>());
  }

  const QuantizedFamily family{.gpt_oss_layout = layer.projections.biased && layer.projections.interleaved,
                               .deepseek_scales = values.flag("deepseek_scales"),
                               .expert_dtype = lower(values.text("expert_dtype"))};
  const std::optional<Settings> settings = find_settings();
  if (!settings) {
    const bool has_fp4 = family.deepseek_scales && family.expert_dtype == "fp4";
    m_quantizer.storage_of = [=](const Module& module) {
      return has_fp4 && module.is_routed ? deepseek_fp4_storage() : Storage{};
    };
    return;
  }
  m_quantizer = read_quantizer(*settings, family);
  if (!m_side.is_null() && &settings->json() != &m_side)
    m_second_opinion = read_quantizer({values.configuration(), m_side, kModelOptFile}, family);
}

// Engines believe config.json first. ModelOpt, GPTQ and AWQ may keep their settings in a file of their own.
std::optional<Settings> StorageReader::find_settings() {
  const Configuration& configuration = m_values.configuration();
  Stated own;
  for (const char* key : {"quantization_config", "compression_config", "quantization"}) {
    if (!own.is_given()) own = configuration.find(key);
  }
  for (const std::string name : {kModelOptFile, "quantize_config.json", "quant_config.json"}) {
    const fs::path file = configuration.file().parent_path() / name;
    if (configuration.file().empty() || file_stamp(file) == "absent" ||
        (own.is_given() && name != kModelOptFile))
      continue;
    Json json = read_json(file);
    m_side = std::move(json.contains("quantization") ? json["quantization"] : json);
    m_side_file = file;
    if (!own.is_given()) return Settings(configuration, m_side, name);
    break;
  }
  if (!own.is_given()) return std::nullopt;
  const Settings settings(configuration, *own.value, own.key);
  const bool is_modelopt =
      settings.has("quant_algo") || settings.word("quant_method").starts_with("modelopt");
  if (m_side.is_null() || !is_modelopt) return settings;
  // Each of ModelOpt's two copies may hold what the other leaves out.
  const Settings side(configuration, m_side, kModelOptFile);
  if (settings.has("quant_algo") && side.has("quant_algo") &&
      settings.word("quant_algo") != side.word("quant_algo"))
    settings.unclear("quant_algo", "differs from that of " + side.key());
  m_side.update(*own.value);
  return Settings(configuration, m_side, own.key);
}

bool StorageReader::depends_on_layer() const { return !m_quantizer.patterns.empty() || m_second_opinion; }

Module StorageReader::module_of(const MoeLayer& layer, bool is_routed, const std::string& part, int index,
                                int expert) const {
  const Projections& own = is_routed ? layer.projections : layer.shared.projections;
  std::string tail = tensor_name(part == "gate" ? own.gate : part == "up" ? own.up : own.down, index, expert);
  tail.erase(0, m_layers_prefix.size());
  if (tail.ends_with(".weight")) tail.erase(tail.rfind('.'));
  std::vector<std::string> tails = {tail};
  const std::string leaf = tail.substr(tail.rfind('.') + 1);
  for (const std::string& block : m_blocks) {
    const std::string in_block = fmt::format(".{}.{}{}", index, block, block.empty() ? "" : ".");
    if (is_routed) {
      add_once(tails, fmt::format("{}experts.{}.{}_proj", in_block, expert, part));
      add_once(tails, in_block + "experts" + (own.stacked() ? "" : fmt::format(".{}.{}", expert, leaf)));
      add_once(tails, in_block + "experts");
    } else if (tail.find(".shared_experts.") != std::string::npos) {
      add_once(tails, fmt::format("{}shared_experts.{}_proj", in_block, part));
    }
  }
  Module module{.is_routed = is_routed};
  for (const std::string& prefix : m_prefixes) {
    for (const std::string& rest : tails) module.names.push_back(prefix + rest);
  }
  return module;
}

// Trying every expert of every layer would take seconds. If patterns treat some differently, these show it.
std::vector<int> StorageReader::experts_to_try(int experts) const {
  std::vector<int> tried = {0};
  add_once(tried, experts - 1);
  for (const auto& [key, patterns] : m_quantizer.patterns) {
    for (int expert = 0; patterns.picks_among_experts() && expert < experts; ++expert)
      add_once(tried, expert);
    const std::vector<int>& named = patterns.named_experts();
    if (named.empty()) continue;
    int first_unnamed = 0;
    while (std::ranges::binary_search(named, first_unnamed)) ++first_unnamed;
    for (const int expert : {named.front(), first_unnamed}) {
      if (expert >= 0 && expert < experts) add_once(tried, expert);
    }
  }
  return tried;
}

Storage StorageReader::routed_storage(const Quantizer& quantizer, const MoeLayer& layer, int index) const {
  const Module first = module_of(layer, true, "down", index, 0);
  Storage storage = quantizer.storage_of(first);
  if (quantizer.patterns.empty()) return storage;
  for (const int expert : experts_to_try(layer.experts)) {
    for (const std::string& part : parts_of(layer.projections)) {
      if (expert == 0 && part == "down") continue;
      const Module module = module_of(layer, true, part, index, expert);
      const Storage other = quantizer.storage_of(module);
      if (other == storage) continue;
      std::vector<std::string> keys;
      for (const auto& [key, patterns] : quantizer.patterns) {
        if (patterns.matching(first.names) != patterns.matching(module.names)) add_once(keys, key);
      }
      m_values.configuration().fail(
          fmt::format("by {}, {} is {} but {} is {}, so the experts' format is unclear", join(keys, " and "),
                      first.names[0], spelling_of(storage), module.names[layer.projections.stacked() ? 1 : 0],
                      spelling_of(other)));
    }
  }
  return storage;
}

Storage StorageReader::shared_storage(const MoeLayer& layer, int index) const {
  Storage storage = m_quantizer.storage_of(module_of(layer, false, "down", index, 0));
  for (const std::string& part : parts_of(layer.shared.projections)) {
    if (part != "down" && m_quantizer.storage_of(module_of(layer, false, part, index, 0)) != storage)
      return quantized_as("a mix of formats", "");
  }
  return storage;
}

void StorageReader::apply(MoeLayer& layer, int index) const {
  Storage routed = routed_storage(m_quantizer, layer, index);
  if (m_second_opinion) {
    const Storage other = routed_storage(*m_second_opinion, layer, index);
    if (other.quantized && other.format != routed.format) {
      m_values.configuration().fail(
          fmt::format("quantization_config says that the experts are {}, and quant_algo in {} that they are "
                      "{}, so their format "
                      "is unclear",
                      spelling_of(routed), kModelOptFile, spelling_of(other)));
    }
  }
  layer.dtype = m_dtype;
  layer.storage = routed.quantized ? routed : m_unquantized;
  if (layer.shared.intermediate > 0) {
    const Storage shared = shared_storage(layer, index);
    layer.shared.storage = shared.quantized ? shared : m_unquantized;
  }
  const Projections quantized =
      read_projections(m_values, "tensors.quantized_experts", layer.activation.gated);
  if (routed.quantized && !quantized.up.empty()) layer.projections = quantized;
}

void StorageReader::require_targets_understood(const std::vector<MoeLayer>& layers) const {
  if (std::ranges::any_of(layers, [](const MoeLayer& layer) { return layer.storage.quantized; })) return;
  const MoeLayer& layer = layers.front();
  const Module module = module_of(layer, true, "down", layer.indices.front(), 0);
  for (const auto& [key, patterns] : m_quantizer.patterns) {
    if (key == m_quantizer.targets_key && patterns.mentions_experts() && !patterns.match(module.names)) {
      m_values.configuration().fail(
          fmt::format("{} lists experts, but none that is named like {}, so their format is unclear", key,
                      module.names[0]));
    }
  }
}

}  // namespace fmoe::models
