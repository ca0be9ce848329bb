#ifndef FMOE_EXPERTS_PORTABLE_CUH
#define FMOE_EXPERTS_PORTABLE_CUH

// Plain loops with no matrix unit, shared memory or wide load, for any shape. A thread computes one output
// unit for the routes of one aligned block.

#include "experts_common.cuh"
#include "weight_formats.cuh"

namespace fmoe::device {

template <typename F, Stage S>
FMOE_DEVICE float portable_row(const ExpertsArguments& a, const MatrixArguments& m, int row, int route) {
  const bf16* input = input_row<S>(a, route);
  float sum = 0;
  for (int i = 0; i < m.depth; ++i) {
    const float scale =
        F::kInputs == InputCodes::int8 ? a.input_scales[(input_offset<S>(a, route) + i) / 32] : 1.0F;
    sum += F::weight(m, row, i) * (widen(input[i]) * scale);
  }
  return F::finish(sum, F::row_term(m, row)) * stage_weight<S>(a, route);
}

template <typename F, Stage S>
FMOE_DEVICE void portable_stage(const ExpertsArguments& a) {
  const int aligned_block = block_index() / a.tiles;
  const int unit = block_index() % a.tiles * thread_count() + thread_index();
  if (aligned_block * kPortableRoutes >= *a.num_post_pad || unit >= width_of<S>(a)) return;
  const MatrixArguments m = matrix_of<S>(a, a.expert_ids[aligned_block]);
  for (int slot = 0; slot < kPortableRoutes; ++slot) {
    const int route = a.sorted_ids[aligned_block * kPortableRoutes + slot];
    if (route >= a.routes) continue;
    output_row<S>(a, route)[unit] = narrow(
        S == Stage::down ? portable_row<F, S>(a, m, unit, route)
                         : activate(a.activation, portable_row<F, S>(a, m, gate_up_row(a, unit, 0), route),
                                    portable_row<F, S>(a, m, gate_up_row(a, unit, 1), route)));
  }
}

}  // namespace fmoe::device

#define FMOE_PORTABLE_KERNELS(format, F)                                                                    \
  FMOE_KERNEL(format##_portable_gate_up, 64, ExpertsArguments, a) { portable_stage<F, Stage::gate_up>(a); } \
  FMOE_KERNEL(format##_portable_down, 64, ExpertsArguments, a) { portable_stage<F, Stage::down>(a); }

#endif
