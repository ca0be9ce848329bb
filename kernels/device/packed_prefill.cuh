#ifndef FMOE_PACKED_PREFILL_CUH
#define FMOE_PACKED_PREFILL_CUH

// Many routes for each expert, over packed weights. Each wave unpacks its own pair of tiles, once for all of
// the block's routes. The inputs come through shared memory, already in the order of the unpacked weights.

#include "packed_tiles.cuh"
#include "prefill_block.cuh"

namespace fmoe::device {
namespace {

// A thread for each step of each row.
template <typename F>
FMOE_DEVICE void arrange_inputs(const ArrangeArguments& a) {
  take_turn();
  const int steps = round_up(a.depth, kDecodeDepth) / kTileDepth;
  const i64 row = global_index() / steps;
  const int step = static_cast<int>(global_index() - row * steps);
  if (row >= a.rows) return;
  Pack quarters[4];
  FMOE_UNROLL
  for (int quarter = 0; quarter < 4; ++quarter) {
    quarters[quarter] = paired(Tiles<F>::inputs(
        a.values + row * a.depth, a.depth, step / kPackedSteps * kDecodeDepth, quarter, step % kPackedSteps));
  }
  // Where the lanes will read them.
  Pack* stage_row = reinterpret_cast<Pack*>(a.arranged) + global_index() / 2 * kStagePacks;
  FMOE_UNROLL
  for (int i = 0; i < 4; ++i) stage_row[2 * i + step % 2] = quarters[i];
}

template <typename F, typename G, Stage S>
FMOE_DEVICE void packed_prefill(const ExpertsArguments& a) {
  constexpr int kScaledSteps = Tiles<F>::kScaledSteps;
  constexpr int kRoutes = G::kRoutes;
  constexpr int kRowPacks = kDecodeDepth / 8;
  constexpr int kRowsAtOnce = G::kWaves * kWave / kRowPacks;
  constexpr int kHalfStage = kRoutes * kStagePacks;
  const PrefillBlock block = prefill_block<G, S, kRoutes>(a);
  if (block.expert < 0) return;
  const MatrixArguments m = matrix_of<S>(a, block.expert);
  const int pair = block.first_pair + wave_index();
  LaneRows rows;
  find_rows<Tiles<F>, S>(a, pair, rows);
  typename Tiles<F>::Raw raw = Tiles<F>::load(m, rows, 0);

  const int first_slot = thread_index() / kRowPacks;
  const int pack = thread_index() % kRowPacks;
  const int chunks = divide_up(m.depth, kDecodeDepth);
  // In the arranged inputs, by chunks; -1 for padding.
  int sources[kRoutes / kRowsAtOnce];
  FMOE_UNROLL
  for (int i = 0; i < kRoutes / kRowsAtOnce; ++i) {
    const int route = block.routes[first_slot + i * kRowsAtOnce];
    sources[i] = route < a.routes ? (S == Stage::gate_up ? route / a.top_k : route) * chunks : -1;
  }
  const auto stage = [](int chunk) { return shared_memory<Pack>() + chunk % 2 * 2 * kHalfStage; };
  // Q4_0 only: the inputs' scales, by step and slot.
  const auto scales = [](int chunk) {
    return shared_memory<float>() + 16 * kHalfStage + chunk % 2 * kPackedSteps * kRoutes;
  };
  const auto fetch = [&](int chunk) {
    Pack* mine = stage(chunk) + pack / kStagePacks * kHalfStage + shared_pack(first_slot, pack % kStagePacks);
    FMOE_UNROLL
    for (int i = 0; i < kRoutes / kRowsAtOnce; ++i) {
      if (sources[i] < 0) continue;
      copy_async(mine + i * kRowsAtOnce * kStagePacks,
                 a.arranged + i64{sources[i] + chunk} * kDecodeDepth + pack * 8, true);
    }
    commit_copies();
    for (int i = thread_index(); F::kInputs == InputCodes::int8 && i < kPackedSteps * kRoutes;
         i += G::kWaves * kWave) {
      const int route = smaller(block.routes[i % kRoutes], a.routes - 1);
      const int at = smaller(chunk * kDecodeDepth + i / kRoutes * kTileDepth, m.depth - 1);
      scales(chunk)[i] = a.input_scales[(input_offset<S>(a, route) + at) / 32];
    }
  };

  Result sums[2][kRoutes / kTile] = {};
  Result products[2][kRoutes / kTile] = {};
  // Beside both of those, RDNA has no registers for two chunks of weights.
  const bool loads_early = kScaledSteps == 0 || rdna_generation() == 0;
  fetch(0);
  FMOE_KEEP_ROLLED
  for (int chunk = 0; chunk < chunks; ++chunk) {
    wait_for_copies<0>();
    G::publish_copies();
    sync_block();
    typename Tiles<F>::Raw next = {};
    FMOE_UNROLL
    for (int step = 0; step < kPackedSteps; ++step) {
      const int at = chunk * kDecodeDepth + step * kTileDepth;
      Operand weights[2];
      unpack_step<F, false>(raw, m, step, weights);
      auto& target = kScaledSteps > 0 ? products : sums;
      G::start(target, weights, stage(chunk) + step / 2 * kHalfStage, step % 2, block.live_tiles);
      if (step == 0 && chunk + 1 < chunks) {
        if (loads_early) next = Tiles<F>::load(m, rows, at + kDecodeDepth);
        fetch(chunk + 1);
      }
      G::finish(target);
      // There are no scales past the end.
      if ((kScaledSteps == 1 && at < m.depth) || (kScaledSteps > 1 && kScaledSteps == step + 1)) {
        const auto input_scale = [&](int tile, int value) {
          return scales(chunk)[step * kRoutes + tile * kTile + result_column(lane_index(), value)];
        };
        const int my_pair = not_hoisted(pair);
        const auto weight_scale = [&](int half, int row) {
          return Tiles<F>::result_scale(m, Tiles<F>::template row<S>(a, my_pair, half, row),
                                        chunk * kDecodeDepth, step);
        };
        add_scaled<F>(weight_scale, input_scale, products, sums);
      }
    }
    raw = loads_early ? next : Tiles<F>::load(m, rows, (chunk + 1) * kDecodeDepth);
  }
  store_block<G, F, Tiles<F>, S>(a, block, sums);
}

}  // namespace
}  // namespace fmoe::device

#endif
