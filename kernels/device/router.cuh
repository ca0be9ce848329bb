#include "router_registers.cuh"
#include "router_scores.cuh"

namespace fmoe::device {

FMOE_DEVICE void select_serially(const RouterArguments& a, const float* logits, u32* keys, int* ids) {
  for (int expert = 0; expert < a.experts; ++expert) keys[expert] = selection_key(a, logits, expert);
  if (a.groups > 1) {
    u32* group_keys = keys + a.experts;
    const int size = a.experts / a.groups;
    for (int group = 0; group < a.groups; ++group) group_keys[group] = group_key(a, keys, group);
    for (int group = 0; group < a.groups; ++group) {
      if (group_is_kept(a, group_keys, group)) continue;
      for (int i = 0; i < size; ++i) keys[group * size + i] = kOutOfTheRunning;
    }
  }
  for (int route = 0; route < a.top_k; ++route) {
    int best = 0;
    for (int expert = 1; expert < a.experts; ++expert) best = keys[expert] > keys[best] ? expert : best;
    keys[best] = kOutOfTheRunning;
    ids[route] = best;
  }
}

// One thread for each token, and nothing shared.
FMOE_KERNEL(router_portable, 64, RouterArguments, a) {
  const int token = static_cast<int>(global_index());
  if (token >= a.tokens) return;
  const float* logits = a.logits + i64{token} * a.experts;
  int* ids = a.ids + i64{token} * a.top_k;
  float* weights = a.weights + i64{token} * a.top_k;
  if (a.table != nullptr) {
    for (int route = 0; route < a.top_k; ++route) ids[route] = looked_up_expert(a, token, route);
  } else {
    select_serially(a, logits, a.keys + i64{token} * (a.experts + a.groups), ids);
  }
  const float peak = logits[ids[0]];
  float sum = 0;
  for (int route = 0; route < a.top_k; ++route) {
    const float logit = logits[ids[route]];
    weights[route] = is_softmax(a) ? exponential(logit - peak) : score_of(a, logit);
    sum += weights[route];
  }
  if (a.score == Score::softmax) {
    sum = 0;
    for (int expert = 0; expert < a.experts; ++expert) sum += exponential(logits[expert] - peak);
  }
  for (int route = 0; route < a.top_k; ++route) {
    weights[route] = final_weight(a, weights[route], sum, ids[route]);
    if (is_padding(a, token)) ids[route] = -1;
  }
}

// Lane j returns the j-th best expert. A lane owns the keys whose index it shares modulo the wave.
FMOE_DEVICE int select_by_wave(const RouterArguments& a, const float* logits, u32* keys) {
  const int lane = lane_index();
  for (int expert = lane; expert < a.experts; expert += kWave)
    keys[expert] = selection_key(a, logits, expert);
  if (a.groups > 1 && !planted(KernelFault::router_ignores_groups)) {
    u32* group_keys = keys + a.experts;
    sync_wave();
    if (lane < a.groups) group_keys[lane] = group_key(a, keys, lane);
    sync_wave();
    const u64 kept = ballot(lane < a.groups && group_is_kept(a, group_keys, lane));
    for (int expert = lane; expert < a.experts; expert += kWave) {
      if ((kept >> (expert / (a.experts / a.groups)) & 1) == 0) keys[expert] = kOutOfTheRunning;
    }
  }
  // The largest complemented index is the lowest index.
  const u32 flip = planted(KernelFault::router_tie_order) ? 0U : ~0U;
  const int stride = planted(KernelFault::router_wrong_wave) ? 2 * kWave : kWave;
  int mine = 0;
  for (int route = 0; route < a.top_k; ++route) {
    u32 best_key = kOutOfTheRunning;
    u32 best_expert = 0;
    for (int expert = lane; expert < a.experts; expert += stride) {
      if (keys[expert] > best_key) {
        best_key = keys[expert];
        best_expert = expert;
      }
    }
    const bool leads = wave_max(best_key) == best_key;
    const int winner = static_cast<int>(wave_max(leads ? best_expert ^ flip : 0U) ^ flip);
    if (winner % kWave == lane) keys[winner] = kOutOfTheRunning;
    if (lane == route) mine = winner;
  }
  return mine;
}

// One wave for each token, for tables and for more experts than its registers hold.
FMOE_KERNEL(router_tuned, 256, RouterArguments, a) {
  take_turn();
  const int token = block_index() * wave_count() + wave_index();
  if (token >= a.tokens) return;
  const int route = lane_index();
  const bool has_route = route < a.top_k;
  const float* logits = a.logits + i64{token} * a.experts;
  int expert = 0;
  if (a.table == nullptr) {
    expert = select_by_wave(a, logits, shared_memory<u32>() + wave_index() * (a.experts + a.groups));
  } else if (has_route) {
    expert = looked_up_expert(a, token, route);
  }
  const float logit = logits[expert];
  const float first_logit = float_from_bits(shuffle(bits_of(logit), 0));
  const float peak = planted(KernelFault::router_exp_overflows) ? 0.0F : first_logit;
  float raw = is_softmax(a) ? exponential(logit - peak) : score_of(a, logit);
  if (planted(KernelFault::router_bias_in_weights) && a.bias != nullptr) raw += a.bias[expert];
  float share = has_route ? raw : 0.0F;
  if (a.score == Score::softmax) {
    share = 0;
    for (int other = lane_index(); other < a.experts; other += kWave)
      share += exponential(logits[other] - peak);
  }
  const float sum = wave_sum(share);
  if (!has_route) return;
  const bool padding = is_padding(a, token) && !planted(KernelFault::router_ignores_padding);
  a.weights[i64{token} * a.top_k + route] = final_weight(a, raw, sum, expert);
  a.ids[i64{token} * a.top_k + route] = padding ? -1 : expert;
}

}  // namespace fmoe::device
