#ifndef FMOE_FAULTS_CUH
#define FMOE_FAULTS_CUH

namespace fmoe {

// Faults that self-test can turn on inside the real kernels and launchers. suites/faults.cpp describes them.
enum class KernelFault {
  none,
  histogram_fold,
  align_drops_extra_expert,
  align_keeps_negative_ids,
  align_token_indices,
  align_no_sentinel,
  align_rank_wraps,
  align_overrun,
  align_loses_last_route,
  align_1024_experts,
  divergent_barrier,
  wild_write,
  launch_segfaults,
  launch_hangs,
  router_tie_order,
  router_bias_in_weights,
  router_ignores_padding,
  router_ignores_groups,
  router_exp_overflows,
  gate_up_swapped,
  bf16_accumulator,
  bf16_route_sum,
  fp16_range,
  last_token_scaled,
  ragged_tail_dropped,
  ninth_route_dropped,
  gelu_as_tanh,
  clamp_ignored,
  output_truncated,
  output_accumulated,
  input_overwritten,
  missing_barrier,
  rare_wrong_call,
  nibbles_swapped,
  q4_adjacent_nibbles,
  q4_truncates_inputs,
  scale_bias,
  scale_ceiling_is_floor,
  fn_read_as_fnuz,
  fp8_scales_transposed,
  interleaving_ignored,
  bias_after_weight,
  shared_global_scale,
  fetch_stops_short,
  route_on_both_sides,
  stale_slot_map,
  // From here on they are in host code alone.
  simd_drops_tail,
  simd_nibbles_swapped,
  replay_drops_wait,
  sixteen_slots,
  reversed_flags,
  freed_node_parameters,
  early_doorbell,
  worker_hangs,
  worker_dies,
  executor_leaks,
};

}  // namespace fmoe

#endif
