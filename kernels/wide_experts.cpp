#include "kernels/wide_experts.hpp"

#include <algorithm>

#include "core/names.hpp"
#include "kernels/device/sparse_arguments.cuh"
#include "kernels/device/wide_arguments.cuh"
#include "kernels/formats.hpp"

namespace fmoe {
namespace {

// Blocks take tasks until none is left, so any beyond a GPU's own number of multiprocessors end at once.
constexpr int kMostMultiprocessors = 132;

const WideShape& wide_shape(Format format) {
  switch (own_format(format).rows) {
    case RowFormat::mxfp4:
      return kWideMxfp4;
    case RowFormat::ds_fp4:
      return kWideDsFp4;
    case RowFormat::nvfp4:
      return kWideNvfp4;
    case RowFormat::fp8_block:
      return kWideFp8;
    case RowFormat::q4_0:
      return kWideQ4;
    default:
      return kWideBf16;
  }
}

// A sparse kernel's blocks, for one projection.
struct SparseTiling {
  int rows;
  size_t shared_bytes;
  int wave_chunks = 0;
  int depth_waves = 1;
};

// A block with short rows takes more of them, which share the work of quantising its inputs.
SparseTiling q4_0_tiling(const MatrixShape& matrix) {
  constexpr int kRowsAtOnce = 2 * kSparseThreads / kQ4RowLanes;
  constexpr int kWantedBytes = 25 << 10;
  const auto blocks = static_cast<int>(matrix.depth / 32);
  const int rows = std::clamp(kWantedBytes / (blocks * kQ4BlockBytes * kRowsAtOnce), 1, 4) * kRowsAtOnce;
  return {rows, blocks * (sizeof(Q4Inputs) + static_cast<size_t>(rows) * kQ4BlockBytes)};
}

// Two waves share a tile's depth, unless there are tiles enough to fill the GPU twice.
SparseTiling ds_fp4_tiling(const MatrixShape& matrix, int routes) {
  constexpr int kEnoughTiles = 2 * 32 * kMostMultiprocessors;
  const auto chunks = static_cast<int>(matrix.depth / kDecodeDepth);
  const int depth_waves = routes * matrix.rows / kTile < kEnoughTiles && chunks > kChunksAtOnce ? 2 : 1;
  return {kSparseThreads / 32 / depth_waves * kTile, sizeof(SparseControl) + chunks * sizeof(SparseChunk),
          ceil_div(chunks, depth_waves * kChunksAtOnce) * kChunksAtOnce, depth_waves};
}

}  // namespace

bool is_sparse(const ExpertsShape& shape) {
  return own_format(shape.format).input_block > 0 &&
         shape.routes() <= std::min(shape.experts, kMostSparseRoutes) &&
         std::max(shape.hidden, shape.intermediate) <= kMostSparseDepth;
}

void project_sparse(Launcher& launcher, const ExpertsShape& shape, const ExpertsArguments& a) {
  const std::string format = name_of(shape.format);
  const auto project = [&](const char* stage, const MatrixShape& matrix, int rows_of_unit) {
    const SparseTiling tiling =
        shape.format == Format::q4_0 ? q4_0_tiling(matrix) : ds_fp4_tiling(matrix, a.routes);
    SparseArguments s{a, tiling.rows / rows_of_unit, tiling.wave_chunks, tiling.depth_waves};
    s.layer.tiles = ceil_div(static_cast<int>(matrix.rows), tiling.rows);
    launcher.launch("experts_" + format, format + "_wide_sparse_" + stage, a.routes * s.layer.tiles,
                    kSparseThreads, tiling.shared_bytes, s, Start::early);
  };
  project("gate_up", shape.gate_up(), 2);
  project("down", shape.down(), 1);
}

bool wide_beats_decode(const ExpertsShape& shape) {
  const int64_t tasks =
      int64_t{std::min(shape.routes(), shape.experts)} * ceil_div(2 * shape.intermediate, kWideRows);
  return tasks >= int64_t{2} * kMostMultiprocessors &&
         shape.routes() >= wide_shape(shape.format).least_routes * shape.experts;
}

// Smaller blocks leave room for more stages, which matters most when the weights' arrival is the limit. They
// are still large enough for an expert with well over its share of the routes.
int wide_block_routes(const ExpertsShape& shape) {
  const int share = ceil_div(shape.routes(), shape.experts);
  const int busiest = std::max(std::min(share + share / 2, shape.routes()), 2 * kTile);
  if (busiest <= wide_shape(shape.format).few_routes) return ceil_div(busiest, kTile) * kTile;
  return std::min((2 * ceil_div(share, kTile) + 1) * kTile, wide_shape(shape.format).most_routes);
}

int wide_counters(int blocks) { return kTaskCounters + blocks; }

int wide_pitch(Format format, int depth) {
  return wide_shape(format).arranged ? ceil_div(depth, kDecodeDepth) * kDecodeDepth : depth;
}

void project_wide(Launcher& launcher, const ExpertsShape& shape, const ExpertsArguments& a, int blocks,
                  const WideScratch& scratch, const std::function<void(int64_t)>& quantize) {
  constexpr int kPreparingThreads = 256;
  const WideShape& wide = wide_shape(shape.format);
  const std::string format = name_of(shape.format);
  const int x_pitch = wide_pitch(shape.format, a.hidden);
  const int a_pitch = wide_pitch(shape.format, a.intermediate);
  const WidePrepareArguments prepared{{a.x, scratch.arranged_x, wide.arranged ? a.tokens : 0, a.hidden},
                                      scratch.counters,
                                      wide_counters(blocks)};
  const auto preparing_threads =
      std::max<int64_t>(int64_t{prepared.inputs.rows} * x_pitch / kArrangedByThread, prepared.counter_count);
  launcher.launch("experts_" + format, format + "_wide_prepare",
                  static_cast<int>(ceil_div<int64_t>(preparing_threads, kPreparingThreads)),
                  kPreparingThreads, 0, prepared, Start::early);

  const WideProjection gate_up{.matrix = a.gate_up,
                               .inputs = wide.arranged ? scratch.arranged_x : a.x,
                               .input_pitch = x_pitch,
                               .output_pitch = a_pitch,
                               .units = a.intermediate,
                               .unit_rows = a.interleaved ? 2 : 1,
                               .up_rows = a.interleaved ? 1 : a.intermediate,
                               .pieces = ceil_div(a.gate_up.rows, kWideRows)};
  const WideProjection down{.matrix = a.down,
                            .inputs = a.activations,
                            .input_pitch = a_pitch,
                            .output_pitch = a.hidden,
                            .units = a.hidden,
                            .unit_rows = 1,
                            .pieces = ceil_div(a.down.rows, kWideRows),
                            .is_down = true};
  WideArguments w{.layer = a,
                  .tasks_taken = scratch.counters,
                  .pieces_stored = scratch.counters + kTaskCounters,
                  .block_routes = wide_block_routes(shape)};
  w.stage_bytes = wide.weight_bytes + static_cast<int>(sizeof(bf16)) * w.block_routes * wide.depth;
  const bool few = w.block_routes <= wide.few_routes;
  const int resident = few ? 2 : 1;
  w.stages =
      std::min((kWideSharedBytes / resident - 1024 - kWideControlBytes) / w.stage_bytes, kMostWideStages);
  const auto project = [&](const WideProjection& first, const WideProjection& second) {
    w.projections[0] = first;
    w.projections[1] = second;
    const auto tasks = std::min<int64_t>(int64_t{blocks} * (first.pieces + second.pieces),
                                         int64_t{resident} * kMostMultiprocessors);
    launcher.launch("experts_" + format, format + (few ? "_wide_few" : "_wide_many"), static_cast<int>(tasks),
                    kWideThreads, kWideControlBytes + w.stages * w.stage_bytes, w, Start::early);
    ++w.tasks_taken;
  };
  if (own_format(shape.format).inputs != InputType::int8) return project(gate_up, down);
  project(gate_up, {});
  quantize(int64_t{a.routes} * a_pitch);
  project(down, {});
}

}  // namespace fmoe
