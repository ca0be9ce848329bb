#include "route_groups.cuh"

// Few routes for each expert, so the time is the time to read the weights. They go straight from memory
// into matrix operands, once for up to 16 routes. A block owns one pair of weight tiles, and its waves
// split the depth.

namespace fmoe::device {
namespace {

template <Stage S>
FMOE_DEVICE void multiply_my_depth(const ExpertsArguments& a, const RouteGroup& group, int pair,
                                   Result (&sums)[2]) {
  constexpr int kSteps = kDecodeDepth / kTileDepth;
  const int lane = lane_index();
  const bf16* weights[2][kOperandPacks];
  const bf16* inputs[kOperandPacks];
  FMOE_UNROLL
  for (int pack = 0; pack < kOperandPacks; ++pack) {
    weights[0][pack] = weight_row<S>(a, group.expert, pair, 0, operand_row(lane, pack));
    weights[1][pack] = weight_row<S>(a, group.expert, pair, 1, operand_row(lane, pack));
    inputs[pack] = group.routes[pack] < a.routes ? input_row<S>(a, group.routes[pack]) : nullptr;
  }
  const int depth =
      depth_of<S>(a) - (planted(KernelFault::ragged_tail_dropped) ? depth_of<S>(a) % kTileDepth : 0);
  for (int start = wave_index() * kDecodeDepth; start < depth; start += wave_count() * kDecodeDepth) {
    Operand w[kSteps][2] = {};
    Operand x[kSteps] = {};
    FMOE_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const int at = start + step * kTileDepth + operand_depth(lane);
      FMOE_UNROLL
      for (int pack = 0; pack < kOperandPacks; ++pack) {
        if (at < depth) w[step][0].packs[pack] = load_streaming(weights[0][pack] + at);
        if (at < depth) w[step][1].packs[pack] = load_streaming(weights[1][pack] + at);
      }
    }
    // Down starts while gate_up finishes: only the activations have to wait for it.
    if (S == Stage::down) wait_for_previous_kernel();
    FMOE_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const int at = start + step * kTileDepth + operand_depth(lane);
      FMOE_UNROLL
      for (int pack = 0; pack < kOperandPacks; ++pack) {
        if (at < depth && inputs[pack] != nullptr) {
          x[step].packs[pack] = *reinterpret_cast<const Pack*>(inputs[pack] + at);
        }
      }
    }
    FMOE_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      multiply_tiles(sums[0], w[step][0], x[step]);
      multiply_tiles(sums[1], w[step][1], x[step]);
      if (planted(KernelFault::bf16_accumulator)) {
        FMOE_UNROLL
        for (float& sum : sums[0].values) sum = widen(narrow(sum));
      }
    }
  }
}

template <Stage S>
FMOE_DEVICE void decode_stage(const ExpertsArguments& a) {
  S == Stage::gate_up ? take_turn() : let_next_kernel_start();
  const int pair = block_index() % a.tiles;
  const int index = block_index() / a.tiles;
  const RouteGroup group = route_group(a, index);
  if (group.expert < 0) return leave_idle();
  Result sums[2] = {};
  multiply_my_depth<S>(a, group, pair, sums);

  share_routes(group);
  if (planted(KernelFault::missing_barrier)) {
    // On an idle GPU the waves run in step, and the race never shows.
    sync_block();
    if (wave_index() == 1) pause(20000);
  }
  share_partial_sums(sums);
  if (!planted(KernelFault::missing_barrier)) sync_block();

  for (int cell = thread_index(); cell < kTile * kTile; cell += thread_count()) {
    const int route = shared_memory<int>()[cell / kTile];
    if (route >= a.routes) continue;
    const float first = total_of_waves(0, cell);
    const float second = total_of_waves(1, cell);
    const float weight = stage_weight<S>(a, route);
    const int unit = unit_of<S>(pair, 0, cell % kTile);
    bf16* output = output_row<S>(a, route);
    if (S == Stage::gate_up) {
      if (unit < a.intermediate) output[unit] = narrow(tuned_activation(a, first * weight, second * weight));
    } else {
      if (unit < a.hidden) output[unit] = narrow(first * weight);
      if (unit + kTile < a.hidden) output[unit + kTile] = narrow(second * weight);
    }
  }
}

}  // namespace

FMOE_KERNEL(bf16_decode_gate_up, kDecodeMostWaves* kWave, ExpertsArguments, a) {
  decode_stage<Stage::gate_up>(a);
}
FMOE_KERNEL(bf16_decode_down, kDecodeMostWaves* kWave, ExpertsArguments, a) { decode_stage<Stage::down>(a); }

}  // namespace fmoe::device
