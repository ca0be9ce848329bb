#include "experts_common.cuh"

namespace fmoe::device {

FMOE_DEVICE u32 finish_sum(const ExpertsArguments& a, int token, float sum) {
  if (planted(KernelFault::last_token_scaled) && token > 0 && token == a.tokens - 1) sum *= 1.02F;
  return planted(KernelFault::output_truncated) ? bits_of(sum) >> 16 : narrow(sum);
}

FMOE_KERNEL(experts_portable_combine, 256, ExpertsArguments, a) {
  const i64 token = global_index() / a.hidden;
  const i64 unit = global_index() % a.hidden;
  if (token >= a.tokens) return;
  float sum = 0;
  for (i64 route = token * a.top_k; route < (token + 1) * a.top_k; ++route) {
    if (!is_dropped(a, route)) sum += widen(a.route_outputs[route * a.hidden + unit]);
  }
  a.y[token * a.hidden + unit] = narrow(sum);
}

// A thread sums eight outputs of one token over its routes, in a fixed order.
FMOE_KERNEL(experts_tuned_combine, 128, ExpertsArguments, a) {
  take_turn();
  const int packs = a.hidden / 8;
  const int token = block_index() / a.tiles;
  const int column = block_index() % a.tiles * thread_count() + thread_index();
  if (column >= packs) return;
  const Pack* routes = reinterpret_cast<const Pack*>(a.route_outputs) + i64{token} * a.top_k * packs + column;
  Pack& y = reinterpret_cast<Pack*>(a.y)[i64{token} * packs + column];
  const int top_k = planted(KernelFault::ninth_route_dropped) ? smaller(a.top_k, 8) : a.top_k;
  constexpr int kLoadsInFlight = 8;
  float sums[8];
  FMOE_UNROLL
  for (int i = 0; i < 8; ++i) sums[i] = planted(KernelFault::output_accumulated) ? element(y, i) : 0.0F;
  for (int first = 0; first < top_k; first += kLoadsInFlight) {
    Pack loaded[kLoadsInFlight];
    FMOE_UNROLL
    for (int j = 0; j < kLoadsInFlight; ++j) {
      const bool present = first + j < top_k && !is_dropped(a, i64{token} * a.top_k + first + j);
      loaded[j] = present ? routes[i64{first + j} * packs] : Pack{};
    }
    FMOE_UNROLL
    for (int j = 0; j < kLoadsInFlight; ++j) {
      FMOE_UNROLL
      for (int i = 0; i < 8; ++i) {
        sums[i] += element(loaded[j], i);
        if (planted(KernelFault::bf16_route_sum)) sums[i] = widen(narrow(sums[i]));
      }
    }
  }
  Pack result;
  FMOE_UNROLL
  for (int i = 0; i < 4; ++i) {
    result.words[i] = finish_sum(a, token, sums[2 * i]) | finish_sum(a, token, sums[2 * i + 1]) << 16;
  }
  y = result;
  if (planted(KernelFault::input_overwritten) && global_index() == 0) const_cast<bf16*>(a.x)[0] ^= 1;
}

}  // namespace fmoe::device
