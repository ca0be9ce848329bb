#include "spec/models/gguf_model.hpp"

#include <charconv>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/hash.hpp"
#include "core/sorting.hpp"
#include "core/text.hpp"
#include "spec/ggml_types.hpp"
#include "spec/models/gguf_settings.hpp"
#include "spec/models/kernel_shapes.hpp"
#include "spec/models/model_reader.hpp"

namespace fmoe::models {
namespace {

using GgufBlock = std::map<std::string, GgufTensor>;  // By what follows "blk.N.".

// The tensors of each layer's feed-forward block, for the layers that have experts.
std::map<int, GgufBlock> sparse_gguf_blocks(const GgufHeader& header, const GgufSettings& settings) {
  std::map<int, GgufBlock> blocks;
  for (const auto& [name, tensor] : header.tensors) {
    if (!name.starts_with("blk.")) continue;
    int index = -1;
    const std::string rest = std::from_chars(name.data() + 4, name.data() + name.size(), index).ptr;
    if (!matches_any({".ffn_*", ".exp_probs*"}, rest) || rest.starts_with(".ffn_norm.")) continue;
    if (index < 0 || index >= kMostGgufLayers)
      throw BadGguf(
          fmt::format("the tensor {} is past the limit of {} layers", one_line(name), kMostGgufLayers));
    if (!contains(settings.beside_block, rest.substr(1))) blocks[index].emplace(rest.substr(1), tensor);
  }
  std::erase_if(blocks, [](const auto& block) {
    return std::ranges::none_of(block.second, [](const auto& tensor) {
      return matches_any({"ffn_gate_inp.*", "*_exps.*"}, tensor.first);
    });
  });
  return blocks;
}

void require_every_layer(const GgufHeader& header, const GgufSettings& settings) {
  if (settings.least_layers < 1) return;
  const std::string prefix = fmt::format("blk.{}.", settings.least_layers - 1);
  const auto next = header.tensors.lower_bound(prefix);
  if (next == header.tensors.end() || !next->first.starts_with(prefix))
    throw BadGguf(fmt::format("its block_count needs a layer {}, and it has no tensor of that",
                              settings.least_layers - 1));
}

class GgufLayerReader {
 public:
  GgufLayerReader(const GgufSettings& settings, int index, const GgufBlock& block)
      : m_index(index),
        m_block(block),
        m_layer{.experts = settings.experts,
                .hidden = settings.hidden,
                .router = settings.router.value_or(LayerRouter{}),
                .activation = settings.activation,
                // ggml's are fp32. Tokens are exact in this type, and the outputs are rounded to it.
                .dtype = "bfloat16"} {}

  MoeLayer read() {
    read_types();
    read_gate();
    read_routed_experts();
    if (has("ffn_up_shexp.weight")) read_shared_expert();
    m_layer.storage = storage_of(m_layer.projections);
    // One bound serves the whole block.
    if (m_layer.shared.storage.quantized) m_layer.storage.inputs = m_layer.shared.storage.inputs;
    return m_layer;
  }

  MoeLayer read_as_unknown(const std::string& architecture) {
    read_types();
    m_layer.storage.label = fmt::format("GGUF of the unknown architecture '{:.40}'", one_line(architecture));
    return m_layer;
  }

 private:
  void read_types() {
    for (const auto& [name, tensor] : m_block) m_layer.ggml_types[pattern_of(name)] = tensor.type;
  }

  static std::string pattern_of(const std::string& name) { return std::string(kGgufBlockPrefix) + name; }
  bool has(const std::string& name) const { return m_block.contains(name); }

  const std::vector<int64_t>& shape_of(const std::string& name) const {
    if (!has(name)) throw BadGguf(fmt::format("it has no tensor blk.{}.{}", m_index, name));
    return m_block.at(name).shape;
  }

  int first_extent(const std::string& name) const {
    const int64_t extent = shape_of(name).empty() ? 1 : shape_of(name).front();
    if (extent >= 1 && extent <= kMostGgufWidth) return static_cast<int>(extent);
    throw BadGguf(
        fmt::format("blk.{}.{} has rows of {}, not of 1 to {}", m_index, name, extent, kMostGgufWidth));
  }

  std::string required(const std::string& name, std::vector<int64_t> shape) const {
    while (!shape.empty() && shape.back() == 1) shape.pop_back();
    if (shape_of(name) == shape) return pattern_of(name);
    throw BadGguf(fmt::format("blk.{}.{} has the shape {}, where the rest of the header needs {}", m_index,
                              name, shape_of(name), shape));
  }

  std::string if_present(const std::string& name, const std::vector<int64_t>& shape) const {
    return has(name) ? required(name, shape) : "";
  }

  void read_gate() {
    LayerTensors& tensors = m_layer.tensors;
    tensors.gate = required("ffn_gate_inp.weight", {m_layer.hidden, m_layer.experts});
    tensors.gate_bias = if_present("ffn_gate_inp.bias", {m_layer.experts});
    tensors.selection_bias = if_present("exp_probs_b.bias", {m_layer.experts});
    m_layer.router.gate_bias = !tensors.gate_bias.empty();
    m_layer.router.selection_bias = !tensors.selection_bias.empty();
  }

  void read_routed_experts() {
    const int64_t inner = m_layer.intermediate = first_extent("ffn_down_exps.weight");
    if (has("ffn_latent_up.weight")) m_layer.latent = first_extent("ffn_latent_up.weight");
    Projections& names = m_layer.projections;
    names.biased = has("ffn_down_exps.bias");
    const auto projection = [&](const std::string& stem, int64_t inputs, int64_t outputs) {
      if (names.biased) required(stem + ".bias", {outputs, m_layer.experts});
      return required(stem + ".weight", {inputs, outputs, m_layer.experts});
    };
    const int64_t width = m_layer.expert_width();
    names.down = projection("ffn_down_exps", inner, width);
    if (m_layer.activation.gated && has("ffn_gate_up_exps.weight")) {
      names.gate = names.up = projection("ffn_gate_up_exps", width, 2 * inner);
      // ollama's GPT-OSS keeps the rows as they were published.
      names.interleaved = m_layer.activation.up_offset != 0;
      return;
    }
    names.up = projection("ffn_up_exps", width, inner);
    if (m_layer.activation.gated) names.gate = projection("ffn_gate_exps", width, inner);
  }

  void read_shared_expert() {
    SharedExpert& shared = m_layer.shared;
    const int64_t hidden = m_layer.hidden;
    const int64_t inner = shared.intermediate = first_extent("ffn_down_shexp.weight");
    shared.activation = m_layer.activation;
    shared.projections = {
        .gate = shared.activation.gated ? required("ffn_gate_shexp.weight", {hidden, inner}) : "",
        .up = required("ffn_up_shexp.weight", {hidden, inner}),
        .down = required("ffn_down_shexp.weight", {inner, hidden})};
    shared.gate = if_present("ffn_gate_inp_shexp.weight", {hidden});
    shared.storage = storage_of(shared.projections);
  }

  // It has no one format, so no kernel of ours, and no other engine, is ever taken to have run it.
  Storage storage_of(const Projections& names) const {
    Storage storage{.label = "GGUF " + ggml_type_words(m_layer, names)};
    for (const std::string& name : {names.gate, names.up, names.down}) {
      const GgmlType* type = name.empty() ? nullptr : find_ggml_type(m_layer.ggml_types.at(name));
      storage.quantized = storage.quantized || (type != nullptr && type->is_quantised());
    }
    if (storage.quantized) storage.inputs = {.type = InputType::int8, .scale = InputScale::group};
    return storage;
  }

  int m_index;
  const GgufBlock& m_block;
  MoeLayer m_layer;
};

}  // namespace

std::string ggml_type_words(const MoeLayer& layer, const Projections& projections) {
  std::vector<std::string> types;
  for (const std::string& name : {projections.gate, projections.up, projections.down}) {
    if (!name.empty()) types.push_back(layer.ggml_types.at(name));
  }
  return std::ranges::count(types, types.front()) == std::ssize(types) ? types.front() : join(types, "/");
}

Model read_gguf_model(const GgufHeader& header) {
  const GgufSettings settings = read_gguf_settings(header.values);
  const std::map<int, GgufBlock> blocks = sparse_gguf_blocks(header, settings);
  if (blocks.empty())
    throw BadGguf(
        fmt::format("it states {}, and has no tensor of theirs", count_of(settings.experts, "expert")));
  require_every_layer(header, settings);
  std::vector<MoeLayer> kinds;
  for (const auto& [index, block] : blocks) {
    GgufLayerReader reader(settings, index, block);
    add_to_its_kind(kinds, settings.router ? reader.read() : reader.read_as_unknown(settings.architecture),
                    index);
  }
  // A case that names no layer is of the first kind, so those that can be checked come first.
  sort_falling(kinds, [](const MoeLayer& kind) {
    return std::pair(unchecked_gguf_parts(kind).empty(), kind.indices.size());
  });
  std::string digests;
  for (const MoeLayer& kind : kinds) digests += digest_of(kind);
  Model model{.name = fmt::format("{}-gguf-{:.8}", settings.architecture, digest(digests)),
              .layer = kinds.front(),
              .other_layers = {kinds.begin() + 1, kinds.end()},
              .layers = static_cast<int>(blocks.size()),
              .source = {.model_type = settings.architecture}};
  set_kernel_shapes(model);
  return model;
}

}  // namespace fmoe::models
