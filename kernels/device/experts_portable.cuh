#ifndef FMOE_EXPERTS_PORTABLE_CUH
#define FMOE_EXPERTS_PORTABLE_CUH

// Plain loops with no matrix unit, shared memory or wide load, for any shape. A thread computes one output
// unit for the routes of one aligned block.

#include "experts_common.cuh"
#include "weight_formats.cuh"

namespace fmoe::device {

// One row of weights times the input of each of the block's routes. Neighbouring threads read different rows,
// which makes a weight costly to fetch, so it is fetched once for all of them.
template <typename F, Stage S>
FMOE_DEVICE void portable_row(const ExpertsArguments& a, const MatrixArguments& m, int row,
                              const int (&routes)[kPortableRoutes], float (&sums)[kPortableRoutes]) {
  const bf16* inputs = input_row<S>(a, 0);
  i64 offsets[kPortableRoutes];
  FMOE_UNROLL
  for (int slot = 0; slot < kPortableRoutes; ++slot) offsets[slot] = input_offset<S>(a, routes[slot]);
  for (int i = 0; i < m.depth; ++i) {
    const float weight = F::weight(m, row, i);
    FMOE_UNROLL
    for (int slot = 0; slot < kPortableRoutes; ++slot) {
      if (routes[slot] >= a.routes) continue;
      const i64 at = offsets[slot] + i;
      sums[slot] +=
          weight * (widen(inputs[at]) * (F::kInputs == InputCodes::int8 ? a.input_scales[at / 32] : 1.0F));
    }
  }
}

template <typename F, Stage S>
FMOE_DEVICE void portable_stage(const ExpertsArguments& a) {
  const int aligned_block = block_index() / a.tiles;
  const int unit = block_index() % a.tiles * thread_count() + thread_index();
  if (aligned_block * kPortableRoutes >= *a.num_post_pad || unit >= width_of<S>(a)) return;
  const MatrixArguments m = matrix_of<S>(a, a.expert_ids[aligned_block]);
  int routes[kPortableRoutes];
  FMOE_UNROLL
  for (int slot = 0; slot < kPortableRoutes; ++slot)
    routes[slot] = a.sorted_ids[aligned_block * kPortableRoutes + slot];
  // The gate's row and the up projection's, or the down projection's alone.
  constexpr int kRows = S == Stage::gate_up ? 2 : 1;
  float sums[kRows][kPortableRoutes] = {};
  float terms[kRows];
  FMOE_UNROLL
  for (int half = 0; half < kRows; ++half) {
    const int row = S == Stage::gate_up ? gate_up_row(a, unit, half) : unit;
    portable_row<F, S>(a, m, row, routes, sums[half]);
    terms[half] = F::row_term(m, row);
  }
  FMOE_UNROLL
  for (int slot = 0; slot < kPortableRoutes; ++slot) {
    if (routes[slot] >= a.routes) continue;
    const float weight = stage_weight<S>(a, routes[slot]);
    const float first = F::finish(sums[0][slot], terms[0]) * weight;
    const float last = F::finish(sums[kRows - 1][slot], terms[kRows - 1]) * weight;
    output_row<S>(a, routes[slot])[unit] =
        narrow(S == Stage::down ? first : activate(a.activation, first, last));
  }
}

}  // namespace fmoe::device

#define FMOE_PORTABLE_KERNELS(format, F)                                                                    \
  FMOE_KERNEL(format##_portable_gate_up, 64, ExpertsArguments, a) { portable_stage<F, Stage::gate_up>(a); } \
  FMOE_KERNEL(format##_portable_down, 64, ExpertsArguments, a) { portable_stage<F, Stage::down>(a); }

#endif
