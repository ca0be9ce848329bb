#include "kernels/lora.hpp"

#include "kernels/device/lora_arguments.cuh"

namespace fmoe {
namespace {

constexpr const char* kLoraProgram = "grouped_lora";

// No more than one partly filled block for each expert.
int most_row_blocks(const LoraShape& shape) {
  return std::min(shape.padded_rows, shape.padded_rows / kLoraBlockRows + shape.experts);
}

size_t tuned_thin_values(const LoraShape& shape) {
  return size_t{kLoraBlockRows} * kTileDepth * most_row_blocks(shape) * ceil_div(shape.rank, kTileDepth);
}

size_t portable_thin_values(const LoraShape& shape) { return static_cast<size_t>(shape.tokens) * shape.rank; }

// The workspace holds H and dH, then the host's splits.
template <size_t (*ThinValues)(const LoraShape&)>
size_t lora_workspace_bytes(const LoraShape& shape) {
  return 2 * (sizeof(bf16) * ThinValues(shape) + sizeof(int) * shape.experts);
}

void store_host_splits(Launcher& launcher, LoraArguments& a, int* stored) {
  for (int first = 0; first < a.experts; first += kLoraSplitsPerLaunch) {
    LoraSplitsArguments part{stored + first, stored + a.experts + first,
                             std::min(a.experts - first, kLoraSplitsPerLaunch)};
    std::copy_n(a.splits + first, part.count, part.values[0]);
    std::copy_n(a.real_splits + first, part.count, part.values[1]);
    launcher.launch(kLoraProgram, "lora_store_splits", 1, kLoraSplitsPerLaunch, 0, part, Start::early);
  }
  a.splits = stored;
  a.real_splits = stored + a.experts;
}

LoraArguments prepare_lora(Launcher& launcher, const LoraShape& shape, const LoraBuffers& b,
                           std::byte* workspace, size_t thin_values) {
  auto* thin = reinterpret_cast<bf16*>(workspace);
  LoraArguments a{.splits = b.splits,
                  .real_splits = shape.padded == PaddedSide::none ? b.splits : b.real_splits,
                  .input = {b.x, b.dx, b.a, b.da, thin, shape.inputs, shape.input_rows(),
                            shape.padded == PaddedSide::input, 1},
                  .output = {b.dy, b.y, b.b, b.db, thin + thin_values, shape.outputs, shape.output_rows(),
                             shape.padded == PaddedSide::output, shape.scale},
                  .experts = shape.experts,
                  .rank = shape.rank};
  if (shape.host_splits) store_host_splits(launcher, a, reinterpret_cast<int*>(thin + 2 * thin_values));
  return a;
}

// The planted fault: splits are read back to the host, and a capture keeps those of the call before it.
void freeze_splits(Stream& stream, LoraShape& shape, LoraBuffers& buffers) {
  static std::array<std::vector<int32_t>, 2> last;
  for (const int i : {0, 1}) {
    const int32_t*& splits = i == 0 ? buffers.splits : buffers.real_splits;
    if (splits == nullptr) continue;
    last.at(i).resize(shape.experts);
    if (!stream.is_capturing()) stream.download(last.at(i).data(), splits, sizeof(int32_t) * shape.experts);
    splits = last.at(i).data();
  }
  shape.host_splits = true;
}

void launch_narrow(Launcher& launcher, const LoraShape& shape, LoraArguments a, float da_scale) {
  const auto pass = [&](const char* kernel) {
    if (shape.padded_rows == 0) return;
    launcher.launch(kLoraProgram, kernel, most_row_blocks(shape), kLoraRowWaves * launcher.wave(),
                    sizeof(LoraRowsShared), a, Start::early);
  };
  if (a.output.results != nullptr) pass("lora_narrow_forward");
  if (a.input.results == nullptr) return;
  pass("lora_narrow_backward");
  a.input.scale = da_scale;
  const int strips = ceil_div(shape.inputs, kLoraStrip) + ceil_div(shape.outputs, kLoraStrip);
  launcher.launch(kLoraProgram, "lora_narrow_gradients",
                  shape.experts * strips * ceil_div(shape.rank, kTileDepth),
                  kLoraGradientWaves * launcher.wave(), sizeof(LoraGradientShared), a, Start::early);
}

// Each gradient follows a kernel that it does not need, and that has waited for those it does.
void launch_wide(Launcher& launcher, const LoraShape& shape, LoraArguments a, float da_scale) {
  const int rank_panels = ceil_div(shape.rank, kPanel);
  const std::string rank = "_" + std::to_string(rank_panels * kPanel);
  const auto launch = [&](const std::string& name, int blocks, int panels) {
    launcher.launch(kLoraProgram, "lora_wide_" + name, blocks, kPanelWaves * launcher.wave(),
                    sizeof(bf16) * panels * kPanel * kPanel + sizeof(LoraPlace), a, Start::early);
  };
  // A block takes several pieces where each has too few steps for its copies to run ahead.
  const auto share_out = [&](int width, int panels_of_piece, int steps_of_piece) {
    constexpr int kStepsOfBlock = 4;
    const int pieces = ceil_div(width, panels_of_piece * kPanel);
    a.spans = ceil_div(pieces, std::max(kStepsOfBlock / steps_of_piece, 1));
    a.span_pieces = ceil_div(pieces, a.spans);
  };
  const auto shrink = [&](const char* name) {
    launch(name + rank, most_row_blocks(shape), kLoraShrinkPanels);
  };
  const auto expand = [&](const char* name, int width) {
    share_out(width, kLoraExpandPanels, rank_panels);
    launch(name, most_row_blocks(shape) * a.spans, (1 + kLoraExpandPanels) * kLoraExpandStages);
  };
  const auto gradient = [&](const char* name, int width) {
    share_out(width, kLoraGradientPanels, shape.tokens / shape.experts / kPanel + 1);
    launch(name + rank, shape.experts * a.spans, (kLoraGradientPanels + rank_panels) * kLoraGradientStages);
  };
  if (a.output.results != nullptr) {
    shrink("h");
    expand("y", shape.outputs);
  }
  if (a.input.results == nullptr) return;
  shrink("dh");
  gradient("db", shape.outputs);
  expand("dx", shape.inputs);
  a.input.scale = da_scale;
  gradient("da", shape.inputs);
}

void launch_tuned_lora(Launcher& launcher, const LoraShape& given_shape, const LoraBuffers& given_buffers,
                       std::byte* workspace) {
  LoraShape shape = given_shape;
  LoraBuffers buffers = given_buffers;
  if (launcher.planted(KernelFault::lora_frozen_splits) && !shape.host_splits)
    freeze_splits(launcher.stream(), shape, buffers);
  const LoraArguments a = prepare_lora(launcher, shape, buffers, workspace, tuned_thin_values(shape));
  const float da_scale = launcher.planted(KernelFault::lora_scaled_twice) ? shape.scale : 1;
  // Its copies need the rows of B on 16 bytes.
  const bool wide = launcher.has_wide_tiles(kLoraProgram) && shape.rank % 8 == 0 && shape.padded_rows > 0;
  (wide ? launch_wide : launch_narrow)(launcher, shape, a, da_scale);
}

void launch_portable_lora(Launcher& launcher, const LoraShape& shape, const LoraBuffers& buffers,
                          std::byte* workspace) {
  constexpr int kThreads = 256;
  LoraArguments a = prepare_lora(launcher, shape, buffers, workspace, portable_thin_values(shape));
  const auto for_each = [&](const char* kernel, int64_t rows, int columns) {
    const auto blocks = static_cast<int>(ceil_div<int64_t>(rows * columns, kThreads));
    if (blocks > 0) launcher.launch(kLoraProgram, kernel, blocks, kThreads, 0, a);
  };
  if (buffers.y != nullptr) {
    for_each("lora_portable_shrink", shape.tokens, shape.rank);
    for_each("lora_portable_expand", shape.output_rows(), shape.outputs);
  }
  if (buffers.dx == nullptr) return;
  a.backward = true;
  for_each("lora_portable_shrink", shape.tokens, shape.rank);
  for_each("lora_portable_expand", shape.input_rows(), shape.inputs);
  for_each("lora_portable_gradients", int64_t{shape.experts} * shape.rank, shape.inputs + shape.outputs);
}

std::optional<std::string> why_tuned_lora_unsupported(const DeviceInfo& device, const LoraShape& shape) {
  // Offsets within one expert's weights, or one block's rows, have 32 bits.
  constexpr int kWidest = 1 << 23;
  if (!device.bf16_tiles) return "the device has no bf16 matrix units";
  if (shape.inputs % 8 != 0 || shape.outputs % 8 != 0 || std::max(shape.inputs, shape.outputs) > kWidest)
    return "K and N must be multiples of 8, up to 2^23";
  if (shape.rank % 4 != 0 || shape.rank > kLoraMostRank) return "the rank must be a multiple of 4, up to 128";
  return std::nullopt;
}

}  // namespace

const LoraPath kLoraTuned = {
    .name = "tuned",
    .description = "matrix units, fed straight from memory or, on Hopper, through panels in shared memory",
    .why_unsupported = why_tuned_lora_unsupported,
    .workspace_bytes = lora_workspace_bytes<tuned_thin_values>,
    .launch = launch_tuned_lora,
};

const LoraPath kLoraPortable = {
    .name = "portable",
    .description = "plain loops, for any shape",
    .workspace_bytes = lora_workspace_bytes<portable_thin_values>,
    .launch = launch_portable_lora,
};

}  // namespace fmoe
