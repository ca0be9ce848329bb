#include "experts_common.cuh"

// Few routes for each expert, so the time is the time to read the weights. They go straight from memory
// into matrix operands, once for up to 16 routes. A block owns one pair of weight tiles, and its waves
// split the depth.

namespace fmoe::device {
namespace {

struct RouteGroup {
  int expert;                 // -1 when the block has nothing to do.
  int routes[kOperandPacks];  // Of this lane's operand rows; the sentinel where there is none.
};

FMOE_DEVICE RouteGroup aligned_group(const ExpertsArguments& a, int index) {
  RouteGroup group{-1, {}};
  if (index * kTile >= *a.num_post_pad) return group;
  group.expert = a.expert_ids[index];
  FMOE_UNROLL
  for (int pack = 0; pack < kOperandPacks; ++pack) {
    group.routes[pack] = a.sorted_ids[index * kTile + operand_row(lane_index(), pack)];
  }
  return group;
}

// Spares the smallest batches an alignment launch: every 16th route of an expert leads a group.
FMOE_DEVICE RouteGroup group_led_by(const ExpertsArguments& a, int leader) {
  RouteGroup group{a.ids[leader], {}};
  u64 peers = 0;
  FMOE_UNROLL
  for (int first = 0; first < kMostUnalignedRoutes; first += kWave) {
    const int route = first + lane_index();
    peers |= ballot(route < a.routes && a.ids[route] == group.expert) << first;
  }
  const u64 earlier = (u64{1} << leader) - 1;
  if (count_bits(peers & earlier) % kTile != 0) group.expert = -1;
  FMOE_UNROLL
  for (int pack = 0; pack < kOperandPacks; ++pack) {
    u64 rest = peers & ~earlier;
    for (int skip = operand_row(lane_index(), pack); skip > 0 && rest != 0; --skip) rest &= rest - 1;
    group.routes[pack] = rest == 0 ? a.routes : count_bits(~rest & (rest - 1));
  }
  return group;
}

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
  const RouteGroup group = a.sorted_ids != nullptr ? aligned_group(a, index) : group_led_by(a, index);
  if (group.expert < 0) return;
  Result sums[2] = {};
  multiply_my_depth<S>(a, group, pair, sums);

  constexpr int kCells = kTile * kTile;
  const int lane = lane_index();
  int* routes = shared_memory<int>();
  float* partials = shared_memory<float>() + kTile;  // [wave][half][route][row]
  FMOE_UNROLL
  for (int pack = 0; pack < kOperandPacks; ++pack) {
    if (wave_index() == 0 && operand_depth(lane) == 0) routes[operand_row(lane, pack)] = group.routes[pack];
  }
  if (planted(KernelFault::missing_barrier)) {
    // On an idle GPU the waves run in step, and the race never shows.
    sync_block();
    if (wave_index() == 1) pause(20000);
  }
  FMOE_UNROLL
  for (int i = 0; i < kResultValues; ++i) {
    const int cell = wave_index() * 2 * kCells + result_column(lane, i) * kTile + result_row(lane, i);
    partials[cell] = sums[0].values[i];
    partials[cell + kCells] = sums[1].values[i];
  }
  if (!planted(KernelFault::missing_barrier)) sync_block();

  for (int cell = thread_index(); cell < kCells; cell += thread_count()) {
    const int route = routes[cell / kTile];
    if (route >= a.routes) continue;
    float first = 0;
    float second = 0;
    for (int wave = 0; wave < wave_count(); ++wave) {
      first += partials[wave * 2 * kCells + cell];
      second += partials[wave * 2 * kCells + kCells + cell];
    }
    const float weight = stage_weight<S>(a, route);
    const int unit = unit_of<S>(pair, 0, cell % kTile);
    bf16* output = output_row<S>(a, route);
    if (S == Stage::gate_up) {
      if (unit < a.intermediate) output[unit] = tuned_activation(a, first * weight, second * weight);
    } else {
      if (unit < a.hidden) output[unit] = narrow(first * weight);
      if (unit + kTile < a.hidden) output[unit + kTile] = narrow(second * weight);
    }
  }
}

}  // namespace

FMOE_KERNEL(experts_decode_gate_up, kDecodeMostWaves* kWave, ExpertsArguments, a) {
  decode_stage<Stage::gate_up>(a);
}
FMOE_KERNEL(experts_decode_down, kDecodeMostWaves* kWave, ExpertsArguments, a) {
  decode_stage<Stage::down>(a);
}

}  // namespace fmoe::device
