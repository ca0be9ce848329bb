#ifndef FMOE_ROUTE_GROUPS_CUH
#define FMOE_ROUTE_GROUPS_CUH

// Up to 16 routes to one expert: what a decode block works on.

#include "experts_common.cuh"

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

FMOE_DEVICE RouteGroup route_group(const ExpertsArguments& a, int index) {
  return a.sorted_ids != nullptr ? aligned_group(a, index) : group_led_by(a, index);
}

// One block always waits, so that a kernel that started early cannot also end first.
FMOE_DEVICE void leave_idle() {
  if (block_index() == 0) wait_for_previous_kernel();
}

// Shared memory holds the group's routes, then partial sums as [pair][wave][half][route][row].
FMOE_DEVICE void share_routes(const RouteGroup& group) {
  if (wave_index() != 0 || operand_depth(lane_index()) != 0) return;
  FMOE_UNROLL
  for (int pack = 0; pack < kOperandPacks; ++pack)
    shared_memory<int>()[operand_row(lane_index(), pack)] = group.routes[pack];
}

FMOE_DEVICE float& partial_sum(int pair, int wave, int half, int cell) {
  return shared_memory<float>()[kTile + ((pair * wave_count() + wave) * 2 + half) * kTile * kTile + cell];
}

FMOE_DEVICE void share_partial_sums(const Result (&sums)[2], int pair = 0) {
  FMOE_UNROLL
  for (int i = 0; i < kResultValues; ++i) {
    const int cell = result_column(lane_index(), i) * kTile + result_row(lane_index(), i);
    partial_sum(pair, wave_index(), 0, cell) = sums[0].values[i];
    partial_sum(pair, wave_index(), 1, cell) = sums[1].values[i];
  }
}

FMOE_DEVICE float total_of_waves(int half, int cell, int pair = 0) {
  float total = 0;
  for (int wave = 0; wave < wave_count(); ++wave) total += partial_sum(pair, wave, half, cell);
  return total;
}

}  // namespace
}  // namespace fmoe::device

#endif
