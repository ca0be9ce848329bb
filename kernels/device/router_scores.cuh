#ifndef FMOE_ROUTER_SCORES_CUH
#define FMOE_ROUTER_SCORES_CUH

// The arithmetic that every router kernel shares.

#include "prelude.cuh"

namespace fmoe::device {

// Selection works on integer keys that order as their floats do, with +0 above -0. No float maps to this:
// the one NaN that would is moved up, or its row would choose an expert twice.
constexpr u32 kOutOfTheRunning = 0;

FMOE_DEVICE u32 key_of(float value) {
  const u32 bits = bits_of(value);
  const auto sign = static_cast<u32>(static_cast<int>(bits) >> 31);
  return larger(bits ^ (sign | 0x80000000U), kOutOfTheRunning + 1);
}

FMOE_DEVICE float value_of(u32 key) { return float_from_bits(key >> 31 != 0 ? key & 0x7FFFFFFFU : ~key); }

// ln(1 + z) = 2 atanh(z / (2 + z)). The series keeps its relative precision for the smallest z.
FMOE_DEVICE float softplus(float x) {
  const float z = exponential(-larger(x, -x));
  const float s = z / (2.0F + z);
  float series = 0;
  FMOE_UNROLL
  for (int n = 15; n >= 1; n -= 2) series = series * s * s + 1.0F / static_cast<float>(n);
  return larger(x, 0.0F) + 2.0F * s * series;
}

FMOE_DEVICE bool is_softmax(const RouterArguments& a) {
  return a.score == Score::softmax || a.score == Score::top_softmax;
}

// For the softmax routers the logit stands in: it orders alike, and cannot underflow.
FMOE_DEVICE float score_of(const RouterArguments& a, float logit) {
  if (is_softmax(a)) return logit;
  return a.score == Score::sigmoid ? sigmoid(logit) : square_root(softplus(logit));
}

FMOE_DEVICE u32 selection_key(const RouterArguments& a, const float* logits, int expert) {
  const float score = score_of(a, logits[expert]);
  return key_of(a.bias != nullptr ? score + a.bias[expert] : score);
}

// The two best of the group summed, or with no bias its best.
FMOE_DEVICE u32 group_key(const RouterArguments& a, const u32* keys, int group) {
  const int size = a.experts / a.groups;
  u32 best = kOutOfTheRunning;
  u32 second = kOutOfTheRunning;
  for (int expert = group * size; expert < (group + 1) * size; ++expert) {
    second = larger(second, smaller(best, keys[expert]));
    best = larger(best, keys[expert]);
  }
  return a.bias != nullptr ? key_of(value_of(best) + value_of(second)) : best;
}

FMOE_DEVICE bool group_is_kept(const RouterArguments& a, const u32* group_keys, int group) {
  int better = 0;
  for (int other = 0; other < a.groups; ++other) {
    const bool tie_won = group_keys[other] == group_keys[group] && other < group;
    better += group_keys[other] > group_keys[group] || tie_won ? 1 : 0;
  }
  return better < a.top_groups;
}

FMOE_DEVICE int looked_up_expert(const RouterArguments& a, int token, int route) {
  return a.table[i64{a.token_ids[token]} * a.top_k + route];
}

FMOE_DEVICE float final_weight(const RouterArguments& a, float raw, float sum, int expert) {
  const float weight = (a.renormalize || is_softmax(a) ? raw / (sum + a.epsilon) : raw) * a.scale;
  return a.expert_scale != nullptr ? weight * a.expert_scale[expert] : weight;
}

FMOE_DEVICE bool is_padding(const RouterArguments& a, int token) {
  return a.real_tokens != nullptr && token >= *a.real_tokens;
}

}  // namespace fmoe::device

#endif
