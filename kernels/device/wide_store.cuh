#ifndef FMOE_WIDE_STORE_CUH
#define FMOE_WIDE_STORE_CUH

// A wide task's sums, finished and stored straight from the registers. A lane has four routes in each tile of
// them, and four neighbouring places of each route.

#include "wide_tasks.cuh"

namespace fmoe::device {
namespace {

struct TileSums {
  float values[2][8];
};

// Registers cannot be indexed, so a rolled loop over the tiles of routes finds each one's sums by halving.
template <int First, int End, int Sums>
FMOE_DEVICE void pick_tile(float (&sums)[2][Sums], int tile, TileSums& picked) {
  if constexpr (End - First > 1) {
    constexpr int kMiddle = (First + End) / 2;
    tile < kMiddle ? pick_tile<First, kMiddle>(sums, tile, picked)
                   : pick_tile<kMiddle, End>(sums, tile, picked);
  } else {
    FMOE_UNROLL
    for (int i = 0; i < 16; ++i) {
      picked.values[i / 8][i % 8] = sums[i / 8][First * 8 + i % 8];
      hold(picked.values[i / 8][i % 8]);
    }
  }
}

struct FinishedTile {
  int routes[4];
  float values[4][4];  // By route, then place.
};

template <typename F>
FMOE_DEVICE FinishedTile finish_tile(const WideTask& task, u32 thread, int tile, const Pack& terms,
                                     const float* first, const float* second) {
  FinishedTile result;
  FMOE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const u32 slot = tile * kTile + i / 2 * 8 + thread % 4 * 2 + i % 2;
    result.routes[i] = task.routes[slot];
    FMOE_UNROLL
    for (int j = 0; j < 4; ++j) {
      result.values[i][j] = finished<F>((j % 2 == 0 ? first : second)[i / 2 * 4 + j / 2 * 2 + i % 2],
                                        float_from_bits(terms.words[j]), task.weights[slot]);
    }
  }
  return result;
}

template <typename T>
FMOE_DEVICE void store_route(const ExpertsArguments& a, const bf16* column, u32 pitch, int route, T value) {
  if (route < a.routes) *reinterpret_cast<T*>(const_cast<u8*>(row_of(column, route, 2 * pitch))) = value;
}

template <typename F, int Sums>
FMOE_DEVICE void store_down(const ExpertsArguments& a, const WideTask& task, int tiles,
                            float (&sums)[2][Sums]) {
  const u32 thread = fresh_thread_index();
  const int place = thread / 4 * 4;
  const int column = task.piece * kWideRows + place;
  if (column >= a.hidden) return;
  const Pack terms = *reinterpret_cast<const Pack*>(task.terms + place);
  FMOE_UNROLL
  for (int tile = 0; tile < Sums / 8; ++tile) {
    if (tile >= tiles) return;
    const FinishedTile done =
        finish_tile<F>(task, thread, tile, terms, sums[0] + 8 * tile, sums[1] + 8 * tile);
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float* values = done.values[i];
      store_route(a, a.route_outputs + column, a.hidden, done.routes[i],
                  narrow_pair(values[0], values[1]) | u64{narrow_pair(values[2], values[3])} << 32);
    }
  }
}

// With the kind of gate a constant, the eight activations have no branch between them and can overlap.
FMOE_DEVICE Pack activate_tile(const ExpertsArguments& a, Gate gate, const FinishedTile& done) {
  ExpertsArguments with_gate = {};
  with_gate.activation = a.activation;
  with_gate.activation.gate = gate;
  Pack pairs;
  FMOE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const float* values = done.values[i];
    pairs.words[i] = narrow_pair(tuned_activation(with_gate, values[0], values[1]),
                                 tuned_activation(with_gate, values[2], values[3]));
  }
  hold(pairs);
  return pairs;
}

template <typename F, int Sums>
FMOE_DEVICE void store_gate_up(const ExpertsArguments& a, const WideProjection& p, const WideTask& task,
                               int tiles, float (&sums)[2][Sums]) {
  const u32 thread = fresh_thread_index();
  const int place = thread / 4 * 4;
  const int column = (task.piece * kWideRows + place) / 2;
  if (column >= p.output_pitch) return;
  const Pack terms = *reinterpret_cast<const Pack*>(task.terms + place);
  // Arranged activations have padding among them.
  const u32 real_units = (unit_at<F>(p, task.piece, place) < p.units ? 0xFFFF : 0) |
                         (unit_at<F>(p, task.piece, place + 2) < p.units ? 0xFFFF0000 : 0);
  FMOE_KEEP_ROLLED
  for (int tile = 0; tile < tiles; ++tile) {
    TileSums picked;
    pick_tile<0, Sums / 8>(sums, tile, picked);
    const FinishedTile done = finish_tile<F>(task, thread, tile, terms, picked.values[0], picked.values[1]);
    const Pack pairs = a.activation.gate == Gate::sigmoid ? activate_tile(a, Gate::sigmoid, done)
                       : a.activation.gate == Gate::tanh  ? activate_tile(a, Gate::tanh, done)
                                                          : activate_tile(a, Gate::erf, done);
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i)
      store_route(a, a.activations + column, p.output_pitch, done.routes[i], pairs.words[i] & real_units);
  }
}

}  // namespace
}  // namespace fmoe::device

#endif
