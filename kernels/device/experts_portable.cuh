#include "experts_common.cuh"

// Plain loops with no matrix unit, shared memory or wide load, for any shape. A thread computes one output
// unit for the routes of one aligned block.

namespace fmoe::device {

template <Stage S>
FMOE_DEVICE void portable_stage(const ExpertsArguments& a) {
  const int aligned_block = block_index() / a.tiles;
  const int unit = block_index() % a.tiles * thread_count() + thread_index();
  if (aligned_block * kPortableRoutes >= *a.num_post_pad || unit >= width_of<S>(a)) return;
  const int expert = a.expert_ids[aligned_block];
  const bf16* first = S == Stage::gate_up ? gate_up_row(a, expert, unit, false) : down_row(a, expert, unit);
  const bf16* second = S == Stage::gate_up ? gate_up_row(a, expert, unit, true) : first;
  for (int slot = 0; slot < kPortableRoutes; ++slot) {
    const int route = a.sorted_ids[aligned_block * kPortableRoutes + slot];
    if (route >= a.routes) continue;
    const bf16* input = input_row<S>(a, route);
    float first_sum = 0;
    float second_sum = 0;
    for (int i = 0; i < depth_of<S>(a); ++i) {
      first_sum += widen(first[i]) * widen(input[i]);
      if (S == Stage::gate_up) second_sum += widen(second[i]) * widen(input[i]);
    }
    const float weight = stage_weight<S>(a, route);
    output_row<S>(a, route)[unit] =
        narrow(S == Stage::gate_up ? activate(a.activation, first_sum * weight, second_sum * weight)
                                   : first_sum * weight);
  }
}

FMOE_KERNEL(experts_portable_gate_up, 64, ExpertsArguments, a) { portable_stage<Stage::gate_up>(a); }
FMOE_KERNEL(experts_portable_down, 64, ExpertsArguments, a) { portable_stage<Stage::down>(a); }

FMOE_KERNEL(experts_portable_combine, 256, ExpertsArguments, a) {
  const i64 token = global_index() / a.hidden;
  const i64 unit = global_index() % a.hidden;
  if (token >= a.tokens) return;
  float sum = 0;
  for (int j = 0; j < a.top_k; ++j) sum += widen(a.route_outputs[(token * a.top_k + j) * a.hidden + unit]);
  a.y[token * a.hidden + unit] = narrow(sum);
}

}  // namespace fmoe::device
