#ifndef FMOE_LORA_PLACES_CUH
#define FMOE_LORA_PLACES_CUH

// Where an expert's rows and weights lie.

#include "lora_arguments.cuh"
#include "window.cuh"

namespace fmoe::device {
namespace {

// The first wave scans the splits for the expert that `is_wanted` accepts.
template <typename Wanted>
FMOE_DEVICE LoraPlace find_place(const LoraArguments& a, LoraPlace& shared, Wanted is_wanted) {
  if (wave_index() == 0) {
    if (lane_index() == 0) shared.expert = -1;
    sync_wave();
    int totals[3] = {};
    for (int base = 0; base < a.experts; base += kWave) {
      const int expert = base + lane_index();
      const int padded = expert < a.experts ? a.splits[expert] : 0;
      const int real = expert < a.experts ? a.real_splits[expert] : 0;
      const int sizes[3] = {padded, real, divide_up(padded, kLoraBlockRows)};
      int firsts[3];
      FMOE_UNROLL
      for (int i = 0; i < 3; ++i) {
        const int end = totals[i] + wave_inclusive_scan(sizes[i]);
        firsts[i] = end - sizes[i];
        totals[i] = static_cast<int>(shuffle(end, kWave - 1));
      }
      const LoraPlace place = {expert, firsts[0], firsts[1], firsts[2], padded, real};
      const bool found = is_wanted(place);
      if (found) shared = place;
      if (ballot(found) != 0) break;
    }
  }
  sync_block();
  return shared;
}

FMOE_DEVICE LoraPlace place_of_rows(const LoraArguments& a, LoraPlace& shared, int row_block) {
  return find_place(a, shared, [=](const LoraPlace& candidate) {
    const int block = row_block - candidate.first_block;
    return block >= 0 && block * kLoraBlockRows < candidate.padded;
  });
}

FMOE_DEVICE LoraPlace place_of_expert(const LoraArguments& a, LoraPlace& shared, int expert) {
  return find_place(a, shared, [=](const LoraPlace& candidate) { return candidate.expert == expert; });
}

FMOE_DEVICE i64 first_value(const LoraSide& side, const LoraPlace& place, int row) {
  return i64{(side.padded ? place.first_padded : place.first_real) + row} * side.width;
}

FMOE_DEVICE Window weights_of(const LoraArguments& a, bool of_output, int expert) {
  const int width = of_output ? a.output.width : a.input.width;
  const bf16* values = (of_output ? a.output.weights : a.input.weights) + i64{expert} * a.rank * width;
  return of_output ? Window{values, a.rank, width, a.rank} : Window{values, width, a.rank, width};
}

}  // namespace
}  // namespace fmoe::device

#endif
