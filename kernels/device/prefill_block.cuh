#ifndef FMOE_PREFILL_BLOCK_CUH
#define FMOE_PREFILL_BLOCK_CUH

// What the narrow prefill kernels of every format share: a block's work, and how its sums are stored.

#include "experts_common.cuh"
#include "shared_tiles.cuh"

namespace fmoe::device {
namespace {

struct Narrow : WaveTiles<false> {
  static constexpr int kWaves = kNarrowPrefill.waves;
  static constexpr int kRoutes = kNarrowPrefill.routes;
  static constexpr int kStages = kNarrowPrefill.stages;
};

struct PrefillBlock {
  int expert;  // -1 when the block has nothing to do.
  int first_pair;
  const int* routes;  // Padding comes last.
  int live_tiles;     // Of routes, that this wave has anything to do for.
};

template <typename G, Stage S, int Routes>
FMOE_DEVICE PrefillBlock prefill_block(const ExpertsArguments& a) {
  take_turn();
  const int index = block_index() / a.tiles;
  if (index * Routes >= *a.num_post_pad) return {-1, 0, nullptr, 0};
  PrefillBlock block{a.expert_ids[index], block_index() % a.tiles * G::kWaves, a.sorted_ids + index * Routes,
                     0};
  if (unit_of<S>(block.first_pair + wave_index(), 0, 0) >= width_of<S>(a)) return block;
  FMOE_UNROLL
  for (int slot = 0; slot < Routes; slot += kTile) block.live_tiles += block.routes[slot] < a.routes ? 1 : 0;
  return block;
}

// The sums go through shared memory, so that each thread can finish four neighbouring units.
template <typename G, typename F, typename Layout, Stage S, int Tiles>
FMOE_DEVICE void store_block(const ExpertsArguments& a, const PrefillBlock& block,
                             const Result (&sums)[2][Tiles]) {
  constexpr int kRoutes = Tiles * kTile;
  constexpr int kHalf = G::kWaves * kTile;
  constexpr int kPitch = 2 * kHalf + kStagedPadding;
  constexpr int kQuads = (S == Stage::gate_up ? kHalf : 2 * kHalf) / 4;
  float* staged = shared_memory<float>();
  float* weights = staged + kRoutes * kPitch;
  int* routes = reinterpret_cast<int*>(weights + kRoutes);
  const int my_route = thread_index() < kRoutes ? block.routes[thread_index()] : a.routes;
  const float my_weight = my_route < a.routes ? stage_weight<S>(a, my_route) : 0;
  sync_block();
  FMOE_UNROLL
  for (int i = 0; i < 2 * kResultValues; ++i) {
    const int half = i / kResultValues;
    const int value = i % kResultValues;
    float* cell = staged + result_column(lane_index(), value) * kPitch +
                  (S == Stage::gate_up ? half * kHalf : 0) +
                  Layout::template unit<S>(wave_index(), half, result_row(lane_index(), value));
    FMOE_UNROLL
    for (int tile = 0; tile < Tiles; ++tile) cell[tile * kTile * kPitch] = sums[half][tile].values[value];
  }
  if (thread_index() < kRoutes) {
    routes[thread_index()] = my_route;
    weights[thread_index()] = my_weight;
  }
  sync_block();

  const int column = thread_index() % kQuads * 4;
  const int unit = unit_of<S>(block.first_pair, 0, 0) + column;
  if (unit >= width_of<S>(a)) return;
  MatrixArguments m = matrix_of<S>(a, block.expert);
  float terms[2][4];
  FMOE_UNROLL
  for (int i = 0; i < 8; ++i) terms[i / 4][i % 4] = unit_term<F, Layout, S>(a, m, unit + i % 4, i / 4);
  for (int slot = thread_index() / kQuads; slot < kRoutes; slot += G::kWaves * kWave / kQuads) {
    if (routes[slot] >= a.routes) return;
    const float* cells = staged + slot * kPitch + column;
    const Pack first = *reinterpret_cast<const Pack*>(cells);
    const Pack second = *reinterpret_cast<const Pack*>(cells + (S == Stage::gate_up ? kHalf : 0));
    float values[4];
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i) {
      values[i] = finished<F>(float_from_bits(first.words[i]), terms[0][i], weights[slot]);
      if (S == Stage::down) continue;
      values[i] = tuned_activation(a, values[i],
                                   finished<F>(float_from_bits(second.words[i]), terms[1][i], weights[slot]));
    }
    *reinterpret_cast<u64*>(output_row<S>(a, routes[slot]) + unit) =
        narrow_pair(values[0], values[1]) | u64{narrow_pair(values[2], values[3])} << 32;
  }
}

}  // namespace
}  // namespace fmoe::device

#if FMOE_NARROW_PREFILL
#define FMOE_NARROW_KERNELS(kernels, format, F) kernels(format##_narrow, F, Narrow)
#else
#define FMOE_NARROW_KERNELS(kernels, format, F)
#endif

#endif
