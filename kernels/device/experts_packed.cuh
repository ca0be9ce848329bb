#ifndef FMOE_EXPERTS_PACKED_CUH
#define FMOE_EXPERTS_PACKED_CUH

// The expert layer over packed weights. In decode a block owns one pair of weight tiles and 16 routes, and
// its waves split the depth. In prefill each wave owns a pair, and unpacks it once for 64 routes.

#include "experts_portable.cuh"
#include "quantize.cuh"

#if FMOE_HAS_TILES
#include "packed_tiles.cuh"
#include "route_groups.cuh"

namespace fmoe::device {
namespace {

struct PackedWork {
  MatrixArguments matrix;
  int pair;
  const int* routes;  // Padding comes last.
};

template <Stage S>
FMOE_DEVICE Operand load_inputs(const ExpertsArguments& a, const int* routes, int at) {
  Operand inputs = {};
  FMOE_UNROLL
  for (int pack = 0; pack < kOperandPacks; ++pack) {
    const int route = routes[operand_row(lane_index(), pack)];
    if (route < a.routes && at < depth_of<S>(a))
      inputs.packs[pack] = *reinterpret_cast<const Pack*>(input_row<S>(a, route) + at);
  }
  return inputs;
}

// Adds the product of one step, for a format whose scales are not in its operands.
template <typename F, Stage S>
FMOE_DEVICE void add_scaled(const ExpertsArguments& a, const PackedWork& work, const int* routes, int half,
                            int at, const Result& product, Result& sum) {
  FMOE_UNROLL
  for (int i = 0; i < kResultValues; ++i) {
    const int row = Tiles<F>::template row<S>(a, work.pair, half, result_row(lane_index(), i));
    float scale = Tiles<F>::result_scale(work.matrix, row, at);
    if (F::kInputs == InputCodes::int8) {
      const int route = routes[result_column(lane_index(), i)];
      scale *= route < a.routes ? a.input_scales[(input_offset<S>(a, route) + at) / 32] : 0.0F;
    }
    sum.values[i] += product.values[i] * scale;
  }
}

template <typename F, Stage S, int RouteTiles>
FMOE_DEVICE void multiply_step(const ExpertsArguments& a, const PackedWork& work,
                               const typename Tiles<F>::Raw& raw, int start, int step,
                               Result (&sums)[RouteTiles][2]) {
  Operand weights[2];
  FMOE_UNROLL
  for (int i = 0; i < 2 * kOperandPacks; ++i) {
    weights[i % 2].packs[i / 2] = Tiles<F>::unpack(raw, work.matrix, i % 2, i / 2, step);
  }
  FMOE_UNROLL
  for (int tile = 0; tile < RouteTiles; ++tile) {
    const int* routes = work.routes + tile * kTile;
    if (tile > 0 && routes[0] >= a.routes) continue;
    const Operand inputs = load_inputs<S>(a, routes, start + Tiles<F>::lane_depth(step));
    FMOE_UNROLL
    for (int half = 0; half < 2; ++half) {
      Result product = {};
      multiply_tiles(Tiles<F>::kScalesResults ? product : sums[tile][half], weights[half], inputs);
      if (Tiles<F>::kScalesResults)
        add_scaled<F, S>(a, work, routes, half, start + step * kTileDepth, product, sums[tile][half]);
    }
  }
}

template <typename F, Stage S, int RouteTiles>
FMOE_DEVICE void multiply_packed(const ExpertsArguments& a, const PackedWork& work, int first, int stride,
                                 Result (&sums)[RouteTiles][2]) {
  LaneRows rows;
  FMOE_UNROLL
  for (int i = 0; i < 2 * kOperandPacks; ++i) {
    rows[i % 2][i / 2] = Tiles<F>::template row<S>(a, work.pair, i % 2, operand_row(lane_index(), i / 2));
  }
  for (int start = first; start < depth_of<S>(a); start += stride) {
    typename Tiles<F>::Raw raw = {};
    Tiles<F>::load(raw, work.matrix, rows, start);
    FMOE_UNROLL
    for (int step = 0; step < kPackedSteps; ++step) {
      // There are no scales past the end.
      if (Tiles<F>::kScalesResults && start + step * kTileDepth >= depth_of<S>(a)) continue;
      multiply_step<F, S>(a, work, raw, start, step, sums);
    }
  }
}

template <typename F, Stage S>
FMOE_DEVICE void store_packed(const ExpertsArguments& a, const PackedWork& work, int slot, int row,
                              float first, float second) {
  const int route = work.routes[slot];
  if (route >= a.routes) return;
  const float weight = stage_weight<S>(a, route);
  const auto finished = [&](int half, float sum) {
    const int term_row = Tiles<F>::template row<S>(
        a, work.pair, planted(KernelFault::shared_global_scale) && !a.interleaved ? 0 : half, row);
    if (planted(KernelFault::bias_after_weight)) return F::finish(work.matrix, term_row, sum * weight);
    return F::finish(work.matrix, term_row, sum) * weight;
  };
  bf16* output = output_row<S>(a, route);
  const int unit = Tiles<F>::template unit<S>(work.pair, 0, row);
  const int next = Tiles<F>::template unit<S>(work.pair, 1, row);
  if (S == Stage::gate_up) {
    output[unit] = tuned_activation(a, finished(0, first), finished(1, second));
  } else {
    output[unit] = narrow(finished(0, first));
    if (next < a.hidden) output[next] = narrow(finished(1, second));
  }
}

template <typename F, Stage S>
FMOE_DEVICE void packed_decode(const ExpertsArguments& a) {
  constexpr int kCells = kTile * kTile;
  take_turn();
  const RouteGroup group = route_group(a, block_index() / a.tiles);
  if (group.expert < 0) return;
  share_routes(group);
  sync_block();
  const PackedWork work{matrix_of<S>(a, group.expert), block_index() % a.tiles, shared_memory<int>()};
  Result sums[1][2] = {};
  multiply_packed<F, S>(a, work, wave_index() * kDecodeDepth, wave_count() * kDecodeDepth, sums);
  share_partial_sums(sums[0]);
  sync_block();
  for (int cell = thread_index(); cell < kCells; cell += thread_count()) {
    if (work.routes[cell / kTile] >= a.routes) return;
    store_packed<F, S>(a, work, cell / kTile, cell % kTile, total_of_waves(0, cell), total_of_waves(1, cell));
  }
}

template <typename F, Stage S>
FMOE_DEVICE void packed_prefill(const ExpertsArguments& a) {
  constexpr int kRouteTiles = kPrefillRoutes / kTile;
  const int index = block_index() / a.tiles;
  const int pair = block_index() % a.tiles * wave_count() + wave_index();
  if (index * kPrefillRoutes >= *a.num_post_pad) return;
  for (int slot = thread_index(); slot < kPrefillRoutes; slot += thread_count()) {
    shared_memory<int>()[slot] = a.sorted_ids[index * kPrefillRoutes + slot];
  }
  sync_block();
  if (unit_of<S>(pair, 0, 0) >= width_of<S>(a)) return;
  const PackedWork work{matrix_of<S>(a, a.expert_ids[index]), pair, shared_memory<int>()};
  Result sums[kRouteTiles][2] = {};
  multiply_packed<F, S>(a, work, 0, kDecodeDepth, sums);
  FMOE_UNROLL
  for (int i = 0; i < kRouteTiles * kResultValues; ++i) {
    const int tile = i / kResultValues;
    const int value = i % kResultValues;
    store_packed<F, S>(a, work, tile * kTile + result_column(lane_index(), value),
                       result_row(lane_index(), value), sums[tile][0].values[value],
                       sums[tile][1].values[value]);
  }
}

}  // namespace
}  // namespace fmoe::device

#define FMOE_TUNED_KERNELS(format, F, stage)                                           \
  FMOE_KERNEL(format##_decode_##stage, kDecodeMostWaves* kWave, ExpertsArguments, a) { \
    packed_decode<F, Stage::stage>(a);                                                 \
  }                                                                                    \
  FMOE_KERNEL(format##_prefill_##stage, kPrefillWaves* kWave, ExpertsArguments, a) {   \
    packed_prefill<F, Stage::stage>(a);                                                \
  }
#else
#define FMOE_TUNED_KERNELS(format, F, stage)
#endif

#define FMOE_PACKED_KERNELS(format, F)   \
  FMOE_PORTABLE_KERNELS(format, F)       \
  FMOE_TUNED_KERNELS(format, F, gate_up) \
  FMOE_TUNED_KERNELS(format, F, down)

#endif
