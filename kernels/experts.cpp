#include "kernels/experts.hpp"

#include <algorithm>
#include <atomic>

#include "core/names.hpp"
#include "kernels/activation.hpp"
#include "kernels/align.hpp"
#include "kernels/device/q4_slots.cuh"
#include "kernels/formats.hpp"
#include "kernels/wide_experts.hpp"

namespace fmoe {
namespace {

constexpr const char* kCombineProgram = "experts_bf16";

MatrixArguments matrix_arguments(const MatrixShape& shape, const Matrix& matrix) {
  return {matrix.data,
          matrix.scales,
          matrix.row_terms,
          shape.data_bytes(),
          shape.scale_bytes(),
          static_cast<int>(shape.rows),
          static_cast<int>(shape.depth),
          shape.fnuz};
}

struct Tiling {
  int rows;  // Of routes, aligned blocks or tokens.
  int width;
  int units_per_block;
  int threads;
  size_t shared_bytes = 0;
  Start start = Start::in_order;
};

void launch_tiled(Launcher& launcher, const std::string& program, const std::string& kernel,
                  const Tiling& tiling, ExpertsArguments a) {
  a.tiles = ceil_div(tiling.width, tiling.units_per_block);
  launcher.launch(program, kernel, tiling.rows * a.tiles, tiling.threads, tiling.shared_bytes, a,
                  tiling.start);
}

enum class Kernels { portable, decode, narrow, wide, sparse };

// The size of the blocks that the routes are aligned to.
int block_routes(const ExpertsShape& shape, Kernels kernels) {
  if (kernels == Kernels::portable) return kPortableRoutes;
  if (kernels == Kernels::decode || kernels == Kernels::sparse) return kTile;
  return kernels == Kernels::narrow ? kNarrowPrefill.routes : wide_block_routes(shape);
}

// The layer's alignment, and where each scratch array lies in the workspace.
class Layer {
 public:
  Layer(const ExpertsShape& shape, Kernels kernels)
      : m_shape(shape),
        m_kernels(kernels),
        m_align(kernels == Kernels::portable ? kAlignPortable : kAlignTuned),
        m_alignment{shape.tokens, shape.top_k, shape.experts, block_routes(shape, kernels)} {}

  size_t workspace_bytes() const { return m_end; }

  // No more than one partly filled block for each expert, which is tighter than the capacity.
  int most_blocks() const {
    return std::min(m_alignment.block_capacity(), m_shape.routes() / m_alignment.block + m_shape.experts);
  }

  ExpertsArguments arguments(const ExpertsBuffers& buffers, std::byte* workspace) const {
    return {.x = buffers.x,
            .gate_up = matrix_arguments(m_shape.gate_up(), buffers.gate_up),
            .down = matrix_arguments(m_shape.down(), buffers.down),
            .input_scales = reinterpret_cast<float*>(workspace + m_input_scales),
            .weights = buffers.weights,
            .ids = buffers.ids,
            .activations = reinterpret_cast<bf16*>(workspace + m_activations),
            .route_outputs = reinterpret_cast<bf16*>(workspace + m_route_outputs),
            .y = buffers.y,
            .tokens = m_shape.tokens,
            .top_k = m_shape.top_k,
            .routes = m_shape.routes(),
            .hidden = m_shape.hidden,
            .intermediate = m_shape.intermediate,
            .interleaved = m_shape.interleaved(),
            .weight_on_input = m_shape.weight_on_input,
            .drops_routes = m_shape.drops_routes,
            .activation = activation_arguments(m_shape)};
  }

  void align(Launcher& launcher, ExpertsArguments& a, std::byte* workspace) const {
    const auto ints = [&](size_t offset) { return reinterpret_cast<int32_t*>(workspace + offset); };
    const AlignBuffers buffers{a.ids, ints(m_sorted_ids), ints(m_expert_ids), ints(m_num_post_pad)};
    m_align.launch(launcher, m_alignment, buffers, workspace + m_align_workspace);
    a.sorted_ids = buffers.sorted_ids;
    a.expert_ids = buffers.expert_ids;
    a.num_post_pad = buffers.num_post_pad;
  }

  // Both projections, each after quantising its inputs if the format does that.
  void project(Launcher& launcher, const std::string& path, const Tiling& gate_up, const Tiling& down,
               ExpertsArguments a, std::byte* workspace) const {
    const std::string format = name_of(m_shape.format);
    const auto stage = [&](const char* name, const Tiling& tiling) {
      launch_tiled(launcher, "experts_" + format, format + "_" + path + name, tiling, a);
    };
    const auto arrange = [&](const bf16* values, int rows, int depth) {
      constexpr int kThreads = 256;
      if (arranged_bytes() == 0) return;
      auto* arranged = reinterpret_cast<bf16*>(workspace + m_arranged);
      launcher.launch("experts_" + format, format + "_" + path + "_arrange",
                      static_cast<int>(ceil_div<size_t>(arranged_values(rows, depth) / kTileDepth, kThreads)),
                      kThreads, 0, ArrangeArguments{values, arranged, rows, depth}, Start::early);
      a.arranged = arranged;
    };
    a.x = quantized_x(launcher, a, workspace);
    arrange(a.x, a.tokens, a.hidden);
    stage("_gate_up", gate_up);
    quantize(launcher, a.activations, a.activations, int64_t{a.routes} * a.intermediate, workspace);
    arrange(a.activations, a.routes, a.intermediate);
    stage("_down", down);
  }

  // The same on Hopper's wide kernel.
  void project_wide(Launcher& launcher, ExpertsArguments a, std::byte* workspace) const {
    if (m_own.inputs == InputType::int8) a.x = quantized_x(launcher, a, workspace);
    const WideScratch scratch{reinterpret_cast<bf16*>(workspace + m_arranged),
                              reinterpret_cast<int*>(workspace + m_counters)};
    fmoe::project_wide(launcher, m_shape, a, most_blocks(), scratch, [&](int64_t count) {
      quantize(launcher, a.activations, a.activations, count, workspace);
    });
  }

 private:
  // Does nothing for a format that takes its inputs as they are.
  void quantize(Launcher& launcher, const bf16* values, bf16* quantized, int64_t count,
                std::byte* workspace) const {
    if (m_own.input_block == 0) return;
    const bool portable = m_kernels == Kernels::portable;
    const int threads = m_kernels == Kernels::wide ? 256 : 64;
    const std::string format = name_of(m_shape.format);
    launcher.launch(
        "experts_" + format, format + (portable ? "_portable_quantize" : "_tuned_quantize"),
        static_cast<int>(ceil_div<int64_t>(count, threads * (portable ? m_own.input_block : 8))), threads, 0,
        QuantizeArguments{values, quantized, reinterpret_cast<float*>(workspace + m_input_scales), count},
        portable ? Start::in_order : Start::early);
  }

  const bf16* quantized_x(Launcher& launcher, const ExpertsArguments& a, std::byte* workspace) const {
    if (m_own.input_block == 0) return a.x;
    auto* quantized = reinterpret_cast<bf16*>(workspace + m_quantized_x);
    quantize(launcher, a.x, quantized, static_cast<int64_t>(m_x_count), workspace);
    return quantized;
  }

  static size_t arranged_values(size_t rows, int depth) {
    return rows * ceil_div(depth, kDecodeDepth) * kDecodeDepth;
  }

  // Only prefill over packed weights has its inputs arranged. The wide kernel writes its activations that
  // way.
  size_t arranged_bytes() const {
    if (!m_own.packed || (m_kernels != Kernels::narrow && m_kernels != Kernels::wide)) return 0;
    const size_t routes = m_kernels == Kernels::narrow ? m_shape.routes() : 0;
    return sizeof(bf16) * std::max(arranged_values(m_shape.tokens, m_shape.hidden),
                                   arranged_values(routes, m_shape.intermediate));
  }

  size_t reserve(size_t bytes) {
    const size_t offset = ceil_div<size_t>(m_end, 256) * 256;
    m_end = offset + bytes;
    return offset;
  }

  ExpertsShape m_shape;
  Kernels m_kernels;
  const OwnFormat& m_own = own_format(m_shape.format);
  const AlignPath& m_align;
  AlignShape m_alignment;
  size_t m_end = 0;
  size_t m_sorted_ids = reserve(sizeof(int32_t) * m_alignment.capacity());
  size_t m_expert_ids = reserve(sizeof(int32_t) * m_alignment.block_capacity());
  size_t m_num_post_pad = reserve(sizeof(int32_t));
  size_t m_align_workspace = reserve(m_align.workspace_bytes(m_alignment));
  size_t m_counters = reserve(m_kernels == Kernels::wide ? sizeof(int) * wide_counters(most_blocks()) : 0);
  size_t m_activations =
      reserve(sizeof(bf16) * m_shape.routes() * wide_pitch(m_shape.format, m_shape.intermediate));
  size_t m_route_outputs = reserve(sizeof(bf16) * m_shape.routes() * m_shape.hidden);
  size_t m_x_count = static_cast<size_t>(m_shape.tokens) * m_shape.hidden;
  size_t m_a_count = static_cast<size_t>(m_shape.routes()) * m_shape.intermediate;
  size_t m_quantized_x = reserve(m_own.input_block > 0 ? sizeof(bf16) * m_x_count : 0);
  size_t m_input_scales =
      reserve(m_own.inputs == InputType::int8 ? sizeof(float) * std::max(m_x_count, m_a_count) / 32 : 0);
  size_t m_arranged = reserve(arranged_bytes());
};

// Decode while most experts' routes fit in one tile. A second pass over packed weights is cheaper than a
// prefill block that is mostly padding.
bool is_decode(const ExpertsShape& shape) {
  const int routes_of_expert = own_format(shape.format).packed ? 24 : 12;
  return shape.tokens <= kTile || shape.routes() <= routes_of_expert * shape.experts;
}

Kernels tuned_kernels(const ExpertsShape& shape, bool is_hopper) {
  if (is_hopper && is_sparse(shape)) return Kernels::sparse;
  if (is_hopper) return is_decode(shape) && !wide_beats_decode(shape) ? Kernels::decode : Kernels::wide;
  return is_decode(shape) ? Kernels::decode : Kernels::narrow;
}

// Without it there is a block for every route, and most are idle where experts repeat. They take issue slots
// from unpacking.
bool needs_alignment(const ExpertsShape& shape, Kernels kernels) {
  if (kernels == Kernels::sparse) return false;
  const int most = own_format(shape.format).packed
                       ? std::clamp(shape.experts / 2, kTile, kMostUnalignedRoutes)
                       : kMostUnalignedRoutes;
  return kernels != Kernels::decode || shape.routes() > most;
}

// Few blocks need many waves each to fill the GPU. With many, each further wave only adds to the final sum.
int most_decode_waves(Format format, int blocks, int pieces) {
  constexpr int kWavesOfLargeGpu = 2640;
  if (!own_format(format).packed) return kDecodeMostWaves;
  return std::clamp(kWavesOfLargeGpu / blocks, pieces > 16 ? 4 : 2, kPackedDecodeMostWaves);
}

Tiling decode_tiling(int wave, Format format, int groups, int width, int units_per_pair, int depth) {
  const int pairs = format->codes().transposed ? kMxfp4DecodePairs : 1;
  const int pieces = ceil_div(depth, kDecodeDepth);
  const int most = most_decode_waves(format, groups * ceil_div(width, pairs * units_per_pair), pieces);
  // The fewest waves that finish the depth in as few rounds as the most would.
  const int waves = ceil_div(pieces, ceil_div(pieces, most));
  size_t shared_bytes = sizeof(float) * (kTile + pairs * waves * 2 * kTile * kTile);
  if (format == Format::q4_0) shared_bytes += size_t{2} * kTile * waves * kQ4SlotBytes;
  return {groups, width, pairs * units_per_pair, waves * wave, shared_bytes, Start::early};
}

Tiling narrow_tiling(int wave, Format format, int blocks, int width, int units_per_wave) {
  const PrefillShape& shape = kNarrowPrefill;
  const size_t rows = size_t{2} * kTile * shape.waves;
  // The sums, and then each route's index and weight, take the place of the stages.
  size_t shared_bytes = sizeof(float) * shape.routes * (rows + kStagedPadding + 2);
  shared_bytes =
      std::max(shared_bytes, !own_format(format).packed
                                 ? sizeof(bf16) * shape.stages * (rows + shape.routes) * kStageDepth
                                 : 2 * shape.routes * (sizeof(bf16) * kDecodeDepth + sizeof(float) * 4));
  return {blocks, width, units_per_wave * shape.waves, shape.waves * wave, shared_bytes, Start::early};
}

bool is_rare_call() {
  static std::atomic<int> calls = 0;
  return ++calls % 60 == 0;
}

void launch_tuned(Launcher& launcher, const ExpertsShape& shape, const ExpertsBuffers& buffers,
                  std::byte* workspace) {
  if (shape.tokens == 0) return;
  const Kernels kernels = tuned_kernels(shape, launcher.has_wide_tiles("experts_" + name_of(shape.format)));
  const Layer layer(shape, kernels);
  ExpertsArguments a = layer.arguments(buffers, workspace);
  if (launcher.planted(KernelFault::rare_wrong_call) && is_rare_call()) a.activation.slope *= 1.25F;
  const bool aligned = needs_alignment(shape, kernels);
  if (aligned) layer.align(launcher, a, workspace);
  const int groups = aligned ? layer.most_blocks() : a.routes;
  const int wave = launcher.wave();
  if (kernels == Kernels::decode) {
    layer.project(
        launcher, "decode", decode_tiling(wave, shape.format, groups, a.intermediate, kTile, a.hidden),
        decode_tiling(wave, shape.format, groups, a.hidden, 2 * kTile, a.intermediate), a, workspace);
  } else if (kernels == Kernels::sparse) {
    project_sparse(launcher, shape, a);
  } else if (kernels == Kernels::wide) {
    layer.project_wide(launcher, a, workspace);
  } else {
    layer.project(launcher, "narrow", narrow_tiling(wave, shape.format, groups, a.intermediate, kTile),
                  narrow_tiling(wave, shape.format, groups, a.hidden, 2 * kTile), a, workspace);
  }
  const int threads = is_decode(shape) ? 64 : 128;
  launch_tiled(launcher, kCombineProgram, "experts_tuned_combine",
               {a.tokens, a.hidden, 8 * threads, threads, 0, Start::early}, a);
}

void launch_portable(Launcher& launcher, const ExpertsShape& shape, const ExpertsBuffers& buffers,
                     std::byte* workspace) {
  constexpr int kThreads = 64;
  constexpr int kCombineThreads = 256;
  if (shape.tokens == 0) return;
  const Layer layer(shape, Kernels::portable);
  ExpertsArguments a = layer.arguments(buffers, workspace);
  layer.align(launcher, a, workspace);
  layer.project(launcher, "portable", {layer.most_blocks(), a.intermediate, kThreads, kThreads},
                {layer.most_blocks(), a.hidden, kThreads, kThreads}, a, workspace);
  const auto blocks = static_cast<int>(ceil_div<int64_t>(int64_t{a.tokens} * a.hidden, kCombineThreads));
  launcher.launch(kCombineProgram, "experts_portable_combine", blocks, kCombineThreads, 0, a);
}

std::optional<std::string> why_tuned_unsupported(const DeviceInfo& device, const ExpertsShape& shape) {
  if (!device.bf16_tiles) return "the device has no bf16 matrix units";
  if (shape.hidden % 8 != 0 || shape.intermediate % 8 != 0) return "H and I must be multiples of 8";
  return kAlignTuned.why_unsupported(device, {.experts = shape.experts});
}

}  // namespace

const ExpertsPath kExpertsTuned = {
    .name = "tuned",
    .description = "weights streamed into matrix units for decode; a pipelined grouped GEMM for prefill",
    .uses = "moe_align/tuned",
    .why_unsupported = why_tuned_unsupported,
    .workspace_bytes =
        [](const ExpertsShape& shape) {
          return std::max(Layer(shape, tuned_kernels(shape, false)).workspace_bytes(),
                          Layer(shape, tuned_kernels(shape, true)).workspace_bytes());
        },
    .launch = launch_tuned,
};

const ExpertsPath kExpertsPortable = {
    .name = "portable",
    .description = "plain loops, for any shape",
    .uses = "moe_align/portable",
    .workspace_bytes =
        [](const ExpertsShape& shape) { return Layer(shape, Kernels::portable).workspace_bytes(); },
    .launch = launch_portable,
};

}  // namespace fmoe
