#include "kernels/experts.hpp"

#include <algorithm>
#include <atomic>
#include <limits>

#include "kernels/align.hpp"
#include "kernels/device/arguments.cuh"

namespace fmoe {
namespace {

constexpr const char* kProgram = "experts_bf16";

ActivationArguments activation_arguments(const ExpertsShape& shape) {
  constexpr float kNoLimit = std::numeric_limits<float>::infinity();
  ActivationArguments f{Gate::sigmoid, 1, kNoLimit, kNoLimit, kNoLimit, 0};
  switch (shape.activation) {
    case Activation::silu:
      break;
    case Activation::gelu:
      f.gate = Gate::erf;
      break;
    case Activation::gelu_tanh:
      f.gate = Gate::tanh;
      break;
    case Activation::swigluoai:
    case Activation::gpt_oss_swiglu:
      f.slope = shape.alpha;
      f.up_offset = 1;
      [[fallthrough]];
    case Activation::silu_clamp:
      f.gate_limit = f.up_limit = shape.limit;
      break;
    case Activation::silu_then_clamp:
      f.product_limit = f.up_limit = shape.limit;
      break;
  }
  return f;
}

// The layer's alignment, and where each scratch array lies in the workspace.
class Layer {
 public:
  Layer(const ExpertsShape& shape, const AlignPath& align, int block)
      : m_shape(shape), m_align(align), m_alignment{shape.tokens, shape.top_k, shape.experts, block} {}

  size_t workspace_bytes() const { return m_end; }

  // No more than one partly filled block for each expert, which is tighter than the capacity.
  int most_blocks() const {
    return std::min(m_alignment.block_capacity(), m_shape.routes() / m_alignment.block + m_shape.experts);
  }

  ExpertsArguments arguments(const ExpertsBuffers& buffers, std::byte* workspace) const {
    return {.x = buffers.x,
            .gate_up = buffers.gate_up,
            .down = buffers.down,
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

 private:
  size_t reserve(size_t bytes) {
    const size_t offset = ceil_div<size_t>(m_end, 256) * 256;
    m_end = offset + bytes;
    return offset;
  }

  ExpertsShape m_shape;
  const AlignPath& m_align;
  AlignShape m_alignment;
  size_t m_end = 0;
  size_t m_sorted_ids = reserve(sizeof(int32_t) * m_alignment.capacity());
  size_t m_expert_ids = reserve(sizeof(int32_t) * m_alignment.block_capacity());
  size_t m_num_post_pad = reserve(sizeof(int32_t));
  size_t m_align_workspace = reserve(m_align.workspace_bytes(m_alignment));
  size_t m_activations = reserve(sizeof(bf16) * m_shape.routes() * m_shape.intermediate);
  size_t m_route_outputs = reserve(sizeof(bf16) * m_shape.routes() * m_shape.hidden);
};

struct Tiling {
  int rows;  // Of routes, aligned blocks or tokens.
  int width;
  int units_per_block;
  int threads;
  size_t shared_bytes = 0;
  Start start = Start::in_order;
};

void launch_tiled(Launcher& launcher, const char* kernel, const Tiling& tiling, ExpertsArguments a) {
  a.tiles = ceil_div(tiling.width, tiling.units_per_block);
  launcher.launch(kProgram, kernel, tiling.rows * a.tiles, tiling.threads, tiling.shared_bytes, a,
                  tiling.start);
}

// Decode while most experts' routes fit in one tile.
bool is_decode(const ExpertsShape& shape) {
  return shape.tokens <= kTile || shape.routes() <= 12 * shape.experts;
}

Layer tuned_layer(const ExpertsShape& shape) {
  return {shape, kAlignTuned, is_decode(shape) ? kTile : kPrefillRoutes};
}
Layer portable_layer(const ExpertsShape& shape) { return {shape, kAlignPortable, kPortableRoutes}; }

void launch_decode(Launcher& launcher, int groups, const ExpertsArguments& a) {
  const auto tiling = [&](int width, int units_per_block, int depth) {
    // The fewest waves that finish the depth in as few rounds as the most would.
    const int pieces = ceil_div(depth, kDecodeDepth);
    const int waves = ceil_div(pieces, ceil_div(pieces, kDecodeMostWaves));
    return Tiling{groups,
                  width,
                  units_per_block,
                  waves * launcher.wave(),
                  sizeof(float) * (kTile + waves * 2 * kTile * kTile),
                  Start::early};
  };
  launch_tiled(launcher, "experts_decode_gate_up", tiling(a.intermediate, kTile, a.hidden), a);
  launch_tiled(launcher, "experts_decode_down", tiling(a.hidden, 2 * kTile, a.intermediate), a);
}

void launch_prefill(Launcher& launcher, int blocks, const ExpertsArguments& a) {
  constexpr size_t kSharedBytes =
      sizeof(bf16) * kPrefillStages * (kPrefillRows + kPrefillRoutes) * kTileDepth;
  const int threads = kPrefillWaves * launcher.wave();
  launch_tiled(launcher, "experts_prefill_gate_up",
               {blocks, a.intermediate, kPrefillRows / 2, threads, kSharedBytes}, a);
  launch_tiled(launcher, "experts_prefill_down", {blocks, a.hidden, kPrefillRows, threads, kSharedBytes}, a);
}

bool is_rare_call() {
  static std::atomic<int> calls = 0;
  return ++calls % 60 == 0;
}

void launch_tuned(Launcher& launcher, const ExpertsShape& shape, const ExpertsBuffers& buffers,
                  std::byte* workspace) {
  if (shape.tokens == 0) return;
  const Layer layer = tuned_layer(shape);
  ExpertsArguments a = layer.arguments(buffers, workspace);
  if (launcher.planted(KernelFault::rare_wrong_call) && is_rare_call()) a.activation.slope *= 1.25F;
  if (is_decode(shape) && a.routes <= kMostUnalignedRoutes) {
    launch_decode(launcher, a.routes, a);
  } else {
    layer.align(launcher, a, workspace);
    (is_decode(shape) ? launch_decode : launch_prefill)(launcher, layer.most_blocks(), a);
  }
  const int threads = is_decode(shape) ? 64 : 128;
  launch_tiled(launcher, "experts_tuned_combine", {a.tokens, a.hidden, 8 * threads, threads, 0, Start::early},
               a);
}

void launch_portable(Launcher& launcher, const ExpertsShape& shape, const ExpertsBuffers& buffers,
                     std::byte* workspace) {
  constexpr int kThreads = 64;
  constexpr int kCombineThreads = 256;
  if (shape.tokens == 0) return;
  const Layer layer = portable_layer(shape);
  ExpertsArguments a = layer.arguments(buffers, workspace);
  layer.align(launcher, a, workspace);
  launch_tiled(launcher, "experts_portable_gate_up",
               {layer.most_blocks(), a.intermediate, kThreads, kThreads}, a);
  launch_tiled(launcher, "experts_portable_down", {layer.most_blocks(), a.hidden, kThreads, kThreads}, a);
  const auto blocks = static_cast<int>(ceil_div<int64_t>(int64_t{a.tokens} * a.hidden, kCombineThreads));
  launcher.launch(kProgram, "experts_portable_combine", blocks, kCombineThreads, 0, a);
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
    .workspace_bytes = [](const ExpertsShape& shape) { return tuned_layer(shape).workspace_bytes(); },
    .launch = launch_tuned,
};

const ExpertsPath kExpertsPortable = {
    .name = "portable",
    .description = "plain loops, for any shape",
    .uses = "moe_align/portable",
    .workspace_bytes = [](const ExpertsShape& shape) { return portable_layer(shape).workspace_bytes(); },
    .launch = launch_portable,
};

}  // namespace fmoe
