#ifndef FMOE_ROUTER_REGISTERS_CUH
#define FMOE_ROUTER_REGISTERS_CUH

// One wave for each token, with every key in a register. A lane holds neighbouring experts and sorts their
// keys once, so that choosing a route takes one maximum over the wave and one vote.

#include "router_scores.cuh"

namespace fmoe::device {

template <int Slots>
struct LaneKeys {
  u32 at[Slots];
};

// The experts of one lane, which are all of one group. Higher lanes hold higher ids.
struct LaneExperts {
  int first;
  int count;  // May be negative, or more than the lane has slots for.
};

template <int Slots, bool Softmax>
FMOE_DEVICE LaneExperts experts_of_lane(const RouterArguments& a, int lane) {
  if (planted(KernelFault::router_tie_order)) lane = kWave - 1 - lane;
  if (Softmax) return {lane * Slots, a.experts - lane * Slots};
  const int group = lane >> a.group_lanes_log2;
  const int in_group = (lane - (group << a.group_lanes_log2)) * Slots;
  return {group * a.group_size + in_group, group < a.groups ? a.group_size - in_group : 0};
}

template <int Slots, bool Softmax>
FMOE_DEVICE LaneKeys<Slots> load_keys(const RouterArguments& a, const float* logits, LaneExperts mine) {
  // Every load is issued before the first is used.
  float values[Slots];
  float biases[Slots];
  FMOE_UNROLL
  for (int slot = 0; slot < Slots; ++slot) {
    values[slot] = slot < mine.count ? logits[mine.first + slot] : 0.0F;
    biases[slot] = !Softmax && a.bias != nullptr && slot < mine.count ? a.bias[mine.first + slot] : 0.0F;
  }
  if (!Softmax && a.score == Score::sigmoid) {
    FMOE_UNROLL
    for (int slot = 0; slot < Slots; ++slot)
      values[slot] = reciprocal(1.0F + exponential(-values[slot])) + biases[slot];
  } else if (!Softmax) {
    FMOE_UNROLL
    for (int slot = 0; slot < Slots; ++slot)
      values[slot] = square_root(softplus(values[slot])) + biases[slot];
  }
  LaneKeys<Slots> keys;
  FMOE_UNROLL
  for (int slot = 0; slot < Slots; ++slot) {
    const bool skipped = planted(KernelFault::router_wrong_wave) && (mine.first + slot) / kWave % 2 == 1;
    const u32 key = key_of(values[slot]);
    keys.at[slot] = slot < mine.count && !skipped ? key : kOutOfTheRunning;
  }
  return keys;
}

// Batcher's odd-even merge of the two sorted halves of every `Step`-th key in a range.
template <int First, int Count, int Step>
FMOE_DEVICE void merge_keys(u32* keys) {
  constexpr bool kIsPair = 2 * Step == Count;
  if constexpr (!kIsPair) {
    merge_keys<First, Count, 2 * Step>(keys);
    merge_keys<First + Step, Count, 2 * Step>(keys);
  }
  FMOE_UNROLL
  for (int i = kIsPair ? First : First + Step; i + Step < First + Count; i += 2 * Step) {
    const u32 low = smaller(keys[i], keys[i + Step]);
    keys[i] = larger(keys[i], keys[i + Step]);
    keys[i + Step] = low;
  }
}

// Best first.
template <int First, int Count>
FMOE_DEVICE void sort_keys(u32* keys) {
  if constexpr (Count > 1) {
    sort_keys<First, Count / 2>(keys);
    sort_keys<First + Count / 2, Count / 2>(keys);
    merge_keys<First, Count, 1>(keys);
  }
}

// Takes the lane's two best keys.
FMOE_DEVICE bool lane_is_in_kept_group(const RouterArguments& a, u32 best, u32 second) {
  const int lane = lane_index();
  for (int step = 1; step < 1 << a.group_lanes_log2; step *= 2) {
    const u32 their_best = shuffle(best, lane ^ step);
    second = larger(larger(second, shuffle(second, lane ^ step)), smaller(best, their_best));
    best = larger(best, their_best);
  }
  const u32 key = a.bias != nullptr ? key_of(value_of(best) + value_of(second)) : best;
  const int group = lane >> a.group_lanes_log2;
  int better = 0;
  for (int other = 0; other < a.groups; ++other) {
    const u32 theirs = shuffle(key, other << a.group_lanes_log2);
    better += theirs > key || (theirs == key && other < group) ? 1 : 0;
  }
  return better < a.top_groups;
}

// One bit for each lane.
#if defined(FMOE_WAVE) && FMOE_WAVE == 64
using LaneMask = u64;
#else
using LaneMask = u32;
#endif

template <typename Mask>
FMOE_DEVICE int lowest_bit(Mask mask) {
  return count_bits(~mask & (mask - 1));
}

struct Choice {
  u32 key;
  int lane;  // That holds the expert.
};

// Lane j returns the j-th best of the wave's sorted keys. Of equal keys, the lowest lane's goes first.
template <int Slots>
FMOE_DEVICE Choice choose_keys(LaneKeys<Slots> sorted, int top_k) {
  constexpr int kRoutesBetweenBranches = 4;
  const int lane = lane_index();
  const LaneMask me = LaneMask{1} << lane;
  const LaneMask up_to_me = me | (me - 1);
  u32 key = kOutOfTheRunning;
  LaneMask holders = 1;
  FMOE_KEEP_ROLLED
  for (int first = 0; first < top_k; first += kRoutesBetweenBranches) {
    FMOE_UNROLL
    for (int route = first; route < first + kRoutesBetweenBranches; ++route) {
      const u32 best = wave_max(sorted.at[0]);
      const auto leaders = static_cast<LaneMask>(ballot(sorted.at[0] == best));
      const bool won = (leaders & up_to_me) == me;
      FMOE_UNROLL
      for (int slot = 0; slot < Slots; ++slot) {
        // Choosing between the elements themselves would make clang index the array, and keep it in memory.
        const u32 current = sorted.at[slot];
        const u32 next = slot + 1 < Slots ? sorted.at[(slot + 1) % Slots] : kOutOfTheRunning;
        sorted.at[slot] = won ? next : current;
      }
      if (lane == route) {
        key = best;
        holders = leaders;
      }
    }
  }
  return {key, lowest_bit(holders)};
}

// The slots in which a chosen key's holder has it, as bits.
template <int Slots>
FMOE_DEVICE u32 slots_holding(const LaneKeys<Slots>& keys, Choice choice) {
  u32 matches = 0;
  FMOE_UNROLL
  for (int slot = 0; slot < Slots; ++slot)
    matches |= shuffle(keys.at[slot], choice.lane) == choice.key ? 1U << slot : 0U;
  return matches;
}

// Where one lane holds a key twice, each route leaves the slots that earlier routes took.
template <int Slots>
FMOE_DEVICE int slot_of(u32 matches, Choice choice, int top_k) {
  if (ballot(lane_index() < top_k && (matches & (matches - 1)) != 0) != 0) {
    FMOE_KEEP_ROLLED
    for (int earlier = 0; earlier + 1 < top_k; ++earlier) {
      const u32 mine = choice.lane << Slots | (matches & (0U - matches));
      if (shuffle(mine, earlier) == mine && lane_index() > earlier) matches &= matches - 1;
    }
  }
  return lowest_bit(matches) & (Slots - 1);
}

// Right in the first `count` lanes, if the others give zero.
FMOE_DEVICE float sum_of_first_lanes(float value, int count) {
  FMOE_UNROLL
  for (int step = 1; step < kWave; step *= 2) {
    if (step >= 8 && step >= count) break;
    value += float_from_bits(shuffle(bits_of(value), lane_index() ^ step));
  }
  return value;
}

template <int Slots>
FMOE_DEVICE float sum_of_exponentials(const LaneKeys<Slots>& keys, LaneExperts mine, float peak) {
  float sum = 0;
  FMOE_UNROLL
  for (int slot = 0; slot < Slots; ++slot) {
    const float share = exponential(value_of(keys.at[slot]) - peak);
    sum += slot < mine.count ? share : 0.0F;
  }
  return wave_sum(sum);
}

template <int Slots, bool Softmax>
FMOE_DEVICE void route_in_registers(const RouterArguments& a) {
  const int token = block_index() * wave_count() + wave_index();
  const int route = lane_index();
  const bool has_route = route < a.top_k;
  const float* logits = a.logits + i64{token} * a.experts;
  const LaneExperts mine = experts_of_lane<Slots, Softmax>(a, lane_index());
  // The first wave of every block has a token, so every block waits.
  if (token >= a.tokens) return;
  take_turn();
  const LaneKeys<Slots> keys = load_keys<Slots, Softmax>(a, logits, mine);
  const bool padding = is_padding(a, token) && !planted(KernelFault::router_ignores_padding);
  LaneKeys<Slots> sorted = keys;
  sort_keys<0, Slots>(sorted.at);
  if (!Softmax && a.groups > 1 && !planted(KernelFault::router_ignores_groups) &&
      !lane_is_in_kept_group(a, sorted.at[0], sorted.at[1])) {
    sorted.at[0] = kOutOfTheRunning;
  }
  const Choice choice = choose_keys(sorted, a.top_k);
  const u32 matches = slots_holding(keys, choice);
  float weight = 0;
  if (Softmax) {
    const float peak = planted(KernelFault::router_exp_overflows) ? 0.0F : value_of(shuffle(choice.key, 0));
    const float raw = has_route ? exponential(value_of(choice.key) - peak) : 0.0F;
    const float sum =
        a.score == Score::softmax ? sum_of_exponentials(keys, mine, peak) : sum_of_first_lanes(raw, a.top_k);
    weight = raw * reciprocal(sum) * a.scale;
  }
  const int expert =
      experts_of_lane<Slots, Softmax>(a, choice.lane).first + slot_of<Slots>(matches, choice, a.top_k);
  if (!Softmax) {
    float raw = has_route ? score_of(a, logits[expert]) : 0.0F;
    if (planted(KernelFault::router_bias_in_weights) && a.bias != nullptr && has_route) raw += a.bias[expert];
    const float sum = sum_of_first_lanes(raw, a.top_k);
    weight = (a.renormalize ? raw / (sum + a.epsilon) : raw) * a.scale;
  }
  if (!has_route) return;
  a.weights[i64{token} * a.top_k + route] =
      a.expert_scale != nullptr ? weight * a.expert_scale[expert] : weight;
  a.ids[i64{token} * a.top_k + route] = padding ? -1 : expert;
}

#define FMOE_REGISTER_ROUTERS(slots)                                                                   \
  FMOE_KERNEL(router_softmax_##slots, 256, RouterArguments, a) { route_in_registers<slots, true>(a); } \
  FMOE_KERNEL(router_scored_##slots, 256, RouterArguments, a) { route_in_registers<slots, false>(a); }

FMOE_REGISTER_ROUTERS(4)
FMOE_REGISTER_ROUTERS(8)
FMOE_REGISTER_ROUTERS(16)

}  // namespace fmoe::device

#endif
