#include "suites/layer/checkpoint.hpp"

#include <cmath>
#include <mutex>

#include <fmt/format.h>

#include "core/environment.hpp"
#include "core/hash.hpp"
#include "core/parallel.hpp"
#include "core/random.hpp"
#include "formats/codes.hpp"
#include "formats/weights.hpp"
#include "spec/ggml_types.hpp"
#include "suites/layer/ggml_block.hpp"
#include "suites/layer/latent_space.hpp"

namespace fmoe {
namespace {

using reference::Contribution;

DType hidden_type(const MoeLayer& layer) { return from_name<DType>(layer.dtype); }

std::span<const std::byte> bytes_in(const Buffer& buffer) { return {buffer.data(), buffer.size()}; }

Buffer transposed(const Buffer& matrix, size_t rows, size_t columns) {
  Buffer result(matrix.size());
  const auto from = matrix.as<uint16_t>();
  const auto to = result.as<uint16_t>();
  for (size_t column = 0; column < columns; ++column) {
    for (size_t row = 0; row < rows; ++row) to[column * rows + row] = from[row * columns + column];
  }
  return result;
}

// One tensor of weights, or with its scales several, for each of some experts.
struct StoredProjection {
  std::string pattern;
  MatrixShape shape;
  float largest_input;
};

struct DrawnProjection {
  MatrixShape shape;
  std::vector<Buffer> arrays;
  Matrix matrix;
  std::vector<float> bias;  // Unless the format has an array for it.

  reference::RowReader reader(int64_t first, int64_t step) const {
    return [this, first, step](int64_t index, std::span<double> weights) {
      const int64_t row = first + index * step;
      decode_row(shape, matrix, row, weights);
      return bias.empty() ? row_bias(shape, matrix, row) : bias[row];
    };
  }
};

// The routed experts, or the shared one.
class ExpertGroup {
 public:
  ExpertGroup(const MoeLayer& layer, bool shared, const TokenPool& pool, uint64_t seed, WeightPattern pattern)
      : m_layer(layer),
        m_names(shared ? layer.shared.projections : layer.projections),
        m_storage(shared ? layer.shared.storage : layer.storage),
        m_count(shared ? 1 : layer.experts),
        m_stacked(!shared && m_names.stacked()),
        m_seed(derive_seed(seed, shared ? "shared" : "routed")),
        m_pattern(pattern),
        m_arithmetic{.intermediate = shared ? layer.shared.intermediate : layer.intermediate,
                     .activation = shared ? layer.shared.activation : layer.activation,
                     .weight_on_input = !shared && layer.router.weight_on_input,
                     .largest_input = pool.largest_input,
                     .largest_activation = pool.largest_activation} {
    // A shared expert that is not there has no types.
    const bool is_gguf = layer.is_gguf() && !m_names.down.empty();
    const auto add = [&](const std::string& pattern, int64_t rows, int64_t depth, float largest) {
      const Format format =
          is_gguf ? Format(ggml_type_of(layer, pattern).format) : m_storage.format.value_or(Format());
      // Without a static scale in the scheme, nothing reads it.
      m_projections.push_back({pattern, {format, false, rows, depth}, std::max(largest, 1.0F)});
    };
    if (is_gguf) {
      m_arithmetic.input_blocks = ggml_input_blocks(layer, {m_names.gate, m_names.up});
      m_arithmetic.activation_blocks = ggml_input_blocks(layer, {m_names.down});
      m_arithmetic.routes = layer.router.top_k;
      m_arithmetic.sums_in_fp16 = layer.on_ggml_gpu;
    }
    const int64_t width = m_arithmetic.intermediate;
    const bool is_gated = m_arithmetic.activation.gated;
    const int64_t hidden = shared ? layer.hidden : layer.expert_width();
    add(m_names.down, hidden, width, pool.largest_activation);
    add(m_names.up, is_gated && m_names.fused() ? 2 * width : width, hidden, pool.largest_input);
    if (is_gated && !m_names.fused()) add(m_names.gate, width, hidden, pool.largest_input);
  }

  void declare(SafetensorsWriter& writer) const {
    for (int expert = 0; expert < (m_stacked ? 1 : m_count); ++expert) {
      for (const StoredProjection& projection : m_projections) {
        const auto add = [&](const std::string& array, DType dtype, std::vector<int64_t> shape) {
          if (m_stacked) shape.insert(shape.begin(), m_count);
          writer.declare(name_of_array(projection, expert, array), dtype, shape);
        };
        const auto& [format, fnuz, rows, depth] = projection.shape;
        for (const FormatArray& array : format->arrays)
          add(array.name, array.dtype, is_transposed() ? std::vector{depth, rows} : array.shape(rows, depth));
        if (has_own_bias()) add("bias", hidden_type(m_layer), {rows});
      }
    }
  }

  std::vector<Contribution> write(int expert, std::span<const reference::ExpertInput> inputs,
                                  const SafetensorsWriter& writer) const {
    std::vector<DrawnProjection> drawn;
    for (const StoredProjection& projection : m_projections)
      drawn.push_back(write(projection, expert, writer));
    reference::ExpertArithmetic arithmetic = m_arithmetic;
    arithmetic.down = drawn[0].reader(0, 1);
    arithmetic.up = drawn[1].reader(0, 1);
    arithmetic.gate = drawn.back().reader(0, m_names.interleaved ? 2 : 1);
    if (m_arithmetic.activation.gated && m_names.fused())
      arithmetic.up =
          m_names.interleaved ? drawn[1].reader(1, 2) : drawn[1].reader(m_arithmetic.intermediate, 1);
    return reference::bound_expert(arithmetic, inputs);
  }

 private:
  bool is_transposed() const { return m_names.transposed && !m_storage.quantized; }
  bool has_own_bias() const { return m_names.biased && !m_projections[0].shape.format->has(ArrayRole::bias); }

  std::string name_of_array(const StoredProjection& projection, int expert, const std::string& array) const {
    return array_name(tensor_name(projection.pattern, m_layer.indices.front(), expert), array);
  }

  // A vector is small, and one that gives each input's group must keep its counts.
  void repeat_seeds(DrawnProjection& drawn) const {
    const auto& [format, fnuz, rows, depth] = drawn.shape;
    // Where scales lie among the codes, a seed would put codes in their places.
    if (m_storage.quantized && !format->has(ArrayRole::scales)) return;
    for (size_t i = 0; i < drawn.arrays.size(); ++i) {
      if (format->arrays[i].shape(rows, depth).size() < 2) continue;
      const std::span<char> bytes = drawn.arrays[i].as<char>();
      for (size_t at = kWeightSeedBytes; at < bytes.size(); at += kWeightSeedBytes)
        std::copy_n(bytes.begin(), std::min(kWeightSeedBytes, bytes.size() - at), &bytes[at]);
      // It is the stored order that must repeat.
      if (is_transposed()) drawn.arrays[i] = transposed(drawn.arrays[i], depth, rows);
    }
  }

  DrawnProjection write(const StoredProjection& projection, int expert,
                        const SafetensorsWriter& writer) const {
    const MatrixShape& shape = projection.shape;
    const uint64_t seed = derive_seed(m_seed, projection.pattern);
    WeightDraw draw{.seed = seed,
                    .expert = expert,
                    .typical = 1 / std::sqrt(static_cast<float>(shape.depth)),
                    .largest_input = projection.largest_input};
    if (projection.pattern != m_names.down) draw.tensor_scale_seed = m_seed;
    DrawnProjection drawn{.shape = shape, .arrays = draw_projection(shape, draw)};
    if (m_pattern == WeightPattern::repeating) repeat_seeds(drawn);
    std::span<const Buffer> arrays = drawn.arrays;
    drawn.matrix = take_matrix(shape, arrays);

    const auto save = [&](const std::string& array, const Buffer& content) {
      writer.write(name_of_array(projection, expert, array), bytes_in(content), m_stacked ? expert : 0);
    };
    for (size_t i = 0; i < drawn.arrays.size(); ++i) {
      save(shape.format->arrays[i].name,
           is_transposed() ? transposed(drawn.arrays[i], shape.rows, shape.depth) : drawn.arrays[i]);
    }
    if (has_own_bias()) {
      Random random(derive_seed(seed, fmt::format("bias {}", expert)));
      for (int64_t row = 0; row < shape.rows; ++row)
        drawn.bias.push_back(std::round(random.bell() * 64) / 256);
      save("bias", encode_hidden(m_layer, drawn.bias));
    }
    return drawn;
  }

  const MoeLayer& m_layer;
  const Projections& m_names;
  const Storage& m_storage;
  int m_count;
  bool m_stacked;
  uint64_t m_seed;
  WeightPattern m_pattern;
  reference::ExpertArithmetic m_arithmetic;
  std::vector<StoredProjection> m_projections;  // Down, up, and gate if it is stored apart.
};

struct SmallTensor {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;
  Buffer content;
};

std::vector<SmallTensor> small_tensors(const MoeLayer& layer, const TokenPool& pool,
                                       const LatentSpace& latent) {
  const LayerTensors& names = layer.tensors;
  const int64_t experts = layer.logits();
  const int64_t hidden = layer.hidden;
  const DType type = hidden_type(layer);
  const Buffer gate = encode_hidden(layer, pool.gate);
  std::vector<SmallTensor> tensors = {
      names.gate_transposed
          ? SmallTensor{names.gate, type, {hidden, experts}, transposed(gate, experts, hidden)}
          : SmallTensor{names.gate, type, {experts, hidden}, gate},
      {names.gate_bias, type, {experts}, encode_hidden(layer, pool.gate_bias)},
      {names.selection_bias, DType::float32,
       names.selection_bias_is_row ? std::vector<int64_t>{1, experts} : std::vector{experts},
       Buffer::of(pool.selection_bias)},
      {names.latent_in, type, {layer.latent, hidden}, encode_hidden(layer, latent.matrix_in())},
      {names.latent_out, type, {hidden, layer.latent}, encode_hidden(layer, latent.matrix_out())},
      {layer.shared.gate, type, {1, hidden}, encode_hidden(layer, pool.shared_gate)}};
  std::erase_if(tensors, [](const SmallTensor& tensor) { return tensor.content.size() == 0; });
  for (SmallTensor& tensor : tensors) tensor.name = tensor_name(tensor.name, layer.indices.front());
  return tensors;
}

void write_configuration(const Model& model, const fs::path& folder) {
  write_file(folder / "config.json", dump_json(one_layer_config(model), 1));
  if (const fs::path beside = model.source.quantization_path; !beside.empty())
    write_file(folder / beside.filename(), dump_json(read_json(beside), 1));
}

void require_room(const fs::path& folder, size_t bytes) {
  if (const size_t free = fs::space(folder).available; bytes > free) {
    throw std::runtime_error(
        fmt::format("its checkpoint needs {} MiB in {}, and {} MiB are free; set FMOE_CACHE_DIR", bytes >> 20,
                    folder.parent_path().string(), free >> 20));
  }
}

}  // namespace

Buffer encode_hidden(const MoeLayer& layer, std::span<const float> values) {
  Buffer buffer(values.size() * sizeof(uint16_t));
  std::ranges::transform(values, buffer.as<uint16_t>().begin(),
                         hidden_type(layer) == DType::float16 ? cut_to_fp16 : cut_to_bf16);
  return buffer;
}

std::vector<std::vector<Contribution>> write_checkpoint(const Model& model, const TokenPool& pool,
                                                        uint64_t seed, WeightPattern pattern,
                                                        const fs::path& folder, SafetensorsWriter& writer) {
  const MoeLayer& layer = model.layer;
  const ExpertGroup routed(layer, false, pool, seed, pattern);
  const ExpertGroup shared(layer, true, pool, seed, pattern);
  const bool has_shared = layer.shared.intermediate > 0;
  const LatentSpace latent(layer, derive_seed(seed, "latent"));
  const std::vector<SmallTensor> small = small_tensors(layer, pool, latent);

  routed.declare(writer);
  if (has_shared) shared.declare(writer);
  for (const SmallTensor& tensor : small) writer.declare(tensor.name, tensor.dtype, tensor.shape);
  require_room(folder, writer.bytes());
  writer.create(folder);
  write_configuration(model, folder);
  for (const SmallTensor& tensor : small) writer.write(tensor.name, bytes_in(tensor.content));

  std::vector<std::vector<Contribution>> contributions(pool.tokens.size());
  std::vector<std::vector<float>> latent_tokens;
  latent_tokens.reserve(pool.tokens.size());
  for (const PoolToken& token : pool.tokens) latent_tokens.push_back(latent.project_in(token.x));
  std::mutex mutex;
  // The shared expert sees every token and so takes longest, which is why it goes first.
  parallel_for(layer.logits() + 1, usable_cores(), [&](size_t task) {
    const int expert = static_cast<int>(task) + reference::kSharedExpert;
    const bool is_shared = expert == reference::kSharedExpert;
    if (is_shared && !has_shared) return;
    std::vector<size_t> tokens;
    std::vector<reference::ExpertInput> inputs;
    for (size_t index = 0; index < pool.tokens.size(); ++index) {
      const PoolToken& token = pool.tokens[index];
      const auto route = std::ranges::find(token.routes, expert, &reference::WeightedRoute::expert);
      if (!is_shared && route == token.routes.end()) continue;
      tokens.push_back(index);
      inputs.push_back({is_shared ? token.x : latent_tokens[index],
                        is_shared ? token.shared_weight : route->weight, token.survives_float_quantizers});
    }
    std::vector<Contribution> parts =
        expert >= layer.experts ? reference::bound_identity(inputs)
                                : (is_shared ? shared : routed).write(std::max(expert, 0), inputs, writer);
    const std::lock_guard lock(mutex);
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i].expert = expert;
      if (!is_shared) latent.project_out(parts[i]);
      parts[i].scale(layer.output_scale);
      contributions[tokens[i]].push_back(std::move(parts[i]));
    }
  });
  for (std::vector<Contribution>& parts : contributions) std::ranges::sort(parts, {}, &Contribution::expert);
  return contributions;
}

}  // namespace fmoe
