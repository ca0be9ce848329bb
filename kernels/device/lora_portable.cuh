#include "lora_arguments.cuh"
#include "prelude.cuh"

// One thread for each value. H and dH are [real rows][rank].

namespace fmoe::device {
namespace {

// Walks the experts in order.
struct SplitWalk {
  int expert;
  int first_padded;
  int first_real;
};

FMOE_DEVICE void step(const LoraArguments& a, SplitWalk& walk) {
  walk.first_padded += a.splits[walk.expert];
  walk.first_real += a.real_splits[walk.expert];
  ++walk.expert;
}

FMOE_DEVICE int first_row(const SplitWalk& walk, bool padded) {
  return padded ? walk.first_padded : walk.first_real;
}

FMOE_DEVICE SplitWalk walk_to_row(const LoraArguments& a, int row, bool padded) {
  const int* sizes = padded ? a.splits : a.real_splits;
  SplitWalk walk = {};
  while (walk.expert + 1 < a.experts && first_row(walk, padded) + sizes[walk.expert] <= row) step(a, walk);
  return walk;
}

// A is [rank][width], and B is [width][rank].
FMOE_DEVICE i64 weight_index(const LoraArguments& a, bool of_output, int expert, int unit, int column) {
  return of_output ? (i64{expert} * a.output.width + column) * a.rank + unit
                   : (i64{expert} * a.rank + unit) * a.input.width + column;
}

}  // namespace

FMOE_KERNEL(lora_portable_shrink, 256, LoraArguments, a) {
  const LoraSide from = a.backward ? a.output : a.input;
  const int row = static_cast<int>(global_index() / a.rank);
  const int unit = static_cast<int>(global_index() % a.rank);
  if (row >= smaller(a.input.rows, a.output.rows)) return;
  const SplitWalk walk = walk_to_row(a, row, false);
  const bf16* values = from.values + i64{first_row(walk, from.padded) + row - walk.first_real} * from.width;
  float sum = 0;
  for (int i = 0; i < from.width; ++i)
    sum += widen(values[i]) * widen(from.weights[weight_index(a, a.backward, walk.expert, unit, i)]);
  from.thin[global_index()] = narrow(sum * from.scale);
}

FMOE_KERNEL(lora_portable_expand, 256, LoraArguments, a) {
  const LoraSide to = a.backward ? a.input : a.output;
  const int row = static_cast<int>(global_index() / to.width);
  const int column = static_cast<int>(global_index() % to.width);
  if (row >= to.rows) return;
  const SplitWalk walk = walk_to_row(a, row, to.padded);
  const int within = row - first_row(walk, to.padded);
  float sum = 0;
  if (within < a.real_splits[walk.expert]) {
    const bf16* thin = (a.backward ? a.output.thin : a.input.thin) + i64{walk.first_real + within} * a.rank;
    for (int i = 0; i < a.rank; ++i)
      sum += widen(thin[i]) * widen(to.weights[weight_index(a, !a.backward, walk.expert, i, column)]);
  }
  to.results[global_index()] = narrow(sum * to.scale);
}

FMOE_KERNEL(lora_portable_gradients, 256, LoraArguments, a) {
  const int columns = a.input.width + a.output.width;
  const int expert = static_cast<int>(global_index() / columns / a.rank);
  const int unit = static_cast<int>(global_index() / columns % a.rank);
  if (expert >= a.experts) return;
  const bool of_output = global_index() % columns >= a.input.width;
  const int column = static_cast<int>(global_index() % columns) - (of_output ? a.input.width : 0);
  const LoraSide side = of_output ? a.output : a.input;
  const bf16* thin = of_output ? a.input.thin : a.output.thin;
  SplitWalk walk = {};
  while (walk.expert < expert) step(a, walk);
  float sum = 0;
  for (int i = 0; i < a.real_splits[expert]; ++i) {
    sum += widen(side.values[i64{first_row(walk, side.padded) + i} * side.width + column]) *
           widen(thin[i64{walk.first_real + i} * a.rank + unit]);
  }
  side.gradient[weight_index(a, of_output, expert, unit, column)] = narrow(sum * side.scale);
}

}  // namespace fmoe::device
