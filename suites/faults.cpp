#include "suites/faults.hpp"

#include "core/error.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

PlantedFault in_paths(std::vector<std::string> victims, PlantedFault fault) {
  fault.victims = std::move(victims);
  return fault;
}

}  // namespace

const std::vector<PlantedFault>& planted_faults() {
  using enum KernelFault;
  constexpr const char* kAlign = "moe_align";
  constexpr const char* kRouter = "router";
  constexpr const char* kExperts = "experts_bf16";
  constexpr const char* kHandshake = "handshake";
  constexpr const char* kLora = "grouped_lora";
  static const std::vector<std::string> captured = {"stream_memops", "graph_nodes", "host_callback",
                                                    "spin_kernel"};
  static const std::vector<std::string> vectors = {"avx512", "avx2"};
  static const std::vector<PlantedFault> faults = {
      {"histogram-fold", kAlign, "comparisons on the histogram fold to false, as in Triton 3.8 on ROCm",
       histogram_fold},
      {"extra-expert-dropped", kAlign, "id E is dropped, not kept in the last bin", align_drops_extra_expert},
      {"negative-ids-kept", kAlign, "negative ids go to expert 0", align_keeps_negative_ids},
      {"token-indices", kAlign, "token indices are written for route indices", align_token_indices},
      {"no-sentinel", kAlign, "padding is left unwritten", align_no_sentinel},
      {"rank-wraps", kAlign, "an expert's counter wraps at 256", align_rank_wraps},
      {"write-past-end", kAlign, "one element is written past sorted_ids", align_overrun},
      {"last-route-lost", kAlign, "the large-batch path loses its last route", align_loses_last_route},
      {"expert-limit", kAlign, "experts from 1024 on are dropped", align_1024_experts},
      {.id = "divergent-barrier",
       .op = kAlign,
       .description = "one thread returns before a barrier",
       .kernel = divergent_barrier,
       .cpu_only = true},
      {"wild-write", kAlign, "the kernel writes to an unmapped address", wild_write},
      {"launch-segfault", kAlign, "the launcher dies of SIGSEGV", launch_segfaults},
      {"launch-hang", kAlign, "the launcher never returns", launch_hangs},
      {"tie-order", kRouter, "ties go to the higher id", router_tie_order},
      {"bias-in-weights", kRouter, "the selection bias leaks into the weights", router_bias_in_weights},
      {"padding-routed", kRouter, "padding rows keep their experts", router_ignores_padding},
      {"groups-ignored", kRouter, "experts are chosen from every group", router_ignores_groups},
      {"softmax-overflow", kRouter, "the softmax does not subtract its maximum", router_exp_overflows},
      {"wave-size-assumed", kRouter, "lanes step through the experts as if the wave were twice as wide",
       router_wrong_wave},
      {.id = "32-bit-offsets",
       .op = kExperts,
       .description = "an expert's offset wraps at 2^31 elements",
       .kernel = offsets_wrap,
       .level = Level::deep,
       .cases = "E=516,*",
       .gpu_only = true},
      {"gate-up-swapped", kExperts, "gate and up change places", gate_up_swapped},
      {"bf16-accumulator", kExperts, "decode accumulates in bf16", bf16_accumulator},
      {"bf16-route-sum", kExperts, "routes are summed in bf16", bf16_route_sum},
      {"fp16-range", kExperts, "activations saturate at 65504", fp16_range},
      {"last-token-scaled", kExperts, "the last token of a batch is 2% too large", last_token_scaled},
      {"ragged-tail", kExperts, "decode drops a partial last tile", ragged_tail_dropped},
      {"ninth-route", kExperts, "routes after the eighth are dropped", ninth_route_dropped},
      {"gelu-as-tanh", kExperts, "gelu is computed as gelu_tanh", gelu_as_tanh},
      {"clamp-ignored", kExperts, "up is not clamped", clamp_ignored},
      {"output-truncated", kExperts, "the output is truncated, not rounded", output_truncated},
      {"output-accumulated", kExperts, "the output is added to what was there", output_accumulated},
      {"input-overwritten", kExperts, "one bit of x is changed", input_overwritten},
      {"missing-barrier", kExperts, "waves read partial sums before a late wave has written its own",
       missing_barrier},
      {.id = "rare-wrong-call",
       .op = kExperts,
       .description = "one call in 60 has a wrong gate slope",
       .kernel = rare_wrong_call,
       .level = Level::standard,
       .cases = "*T=3,*calls=*"},
      {"mxfp4-nibble-order", "experts_mxfp4", "the high nibble is read first", nibbles_swapped},
      {"mxfp4-scale-bias", "experts_mxfp4", "E8M0 scales are read with the wrong bias", scale_bias},
      {"mxfp4-interleaving", "experts_mxfp4", "gate and up are read as halves, not interleaved",
       interleaving_ignored},
      {"mxfp4-bias-unweighted", "experts_mxfp4", "the router weight leaves out the bias", bias_after_weight},
      {"ds-fp4-nibble-order", "experts_ds_fp4", "the high nibble is read first", nibbles_swapped},
      {"ds-fp4-scale-bias", "experts_ds_fp4", "E8M0 scales are read with the wrong bias", scale_bias},
      {"ds-fp4-scale-floor", "experts_ds_fp4", "the activations' scale is rounded down, not up",
       scale_ceiling_is_floor},
      {"q4-nibble-order", "experts_q4_0", "a byte is read as two adjacent weights", q4_adjacent_nibbles},
      {"q4-truncated-inputs", "experts_q4_0", "int8 activations are truncated, not rounded",
       q4_truncates_inputs},
      {"nvfp4-nibble-order", "experts_nvfp4", "the high nibble is read first", nibbles_swapped},
      {"nvfp4-shared-global", "experts_nvfp4", "up takes the gate's global scale", shared_global_scale},
      {"fn-read-as-fnuz", "experts_fp8_block", "E4M3 fn weights are read as fnuz", fn_read_as_fnuz},
      {"fp8-scales-transposed", "experts_fp8_block", "the block scales are read transposed",
       fp8_scales_transposed},
      in_paths(vectors,
               {"simd-tail", "cpu_experts_bf16", "vector loops drop a row's last columns", simd_drops_tail}),
      in_paths(vectors, {"simd-nibble-order", "cpu_experts_nvfp4", "vector loops read the high nibble first",
                         simd_nibbles_swapped}),
      in_paths(captured, {"replay-drops-wait", kHandshake, "no captured handshake waits for the CPU",
                          replay_drops_wait}),
      in_paths(captured, {"sixteen-slots", kHandshake,
                          "captured batch sizes after the 16th go unsynchronised", sixteen_slots}),
      in_paths({"stream_memops", "graph_nodes"},
               {"reversed-flags", kHandshake, "ready is written before done is reset", reversed_flags}),
      in_paths({"graph_nodes"}, {"freed-node-parameters", kHandshake,
                                 "node parameters are reused while a graph points to them",
                                 freed_node_parameters, RuntimeFault::reads_node_parameters_late}),
      in_paths({"stream_memops"},
               {"early-doorbell", kHandshake, "the CPU is woken before x is copied", early_doorbell}),
      in_paths({"stream_memops"}, {"worker-hangs", kHandshake,
                                   "the CPU worker never returns from its fifth task", worker_hangs}),
      in_paths({"stream_memops"},
               {"worker-dies", kHandshake, "the CPU worker dies in its fifth task", worker_dies}),
      in_paths({"stream_memops"}, {"executor-leaks", kHandshake,
                                   "an executor's threads and buffers are never freed", executor_leaks}),
      {"fetch-stops-short", "hybrid", "the copy of a step's later experts leaves out 16 bytes",
       fetch_stops_short},
      {"route-on-both-sides", "hybrid", "the first route runs on the device and on the CPU",
       route_on_both_sides},
      {"stale-slot-map", "hybrid", "an evicted expert still counts as cached", stale_slot_map},
      {"lora-padding-leaks", kLora, "the padding rows of dy reach the gradient of A", lora_padding_leaks},
      {"lora-stale-gradient", kLora, "an expert with no rows keeps its old gradients", lora_stale_gradient},
      {"lora-scaled-twice", kLora, "the gradient of A is scaled, though dH already is", lora_scaled_twice},
      {"lora-frozen-splits", kLora, "a graph keeps the splits that the device held at its capture",
       lora_frozen_splits},
      {"replay-drops-node", kAlign, "a graph loses its last node", none, RuntimeFault::replay_drops_node},
      {"replay-reordered", kExperts, "a graph runs its nodes backwards", none,
       RuntimeFault::replay_reverses_nodes},
      {"replay-stale-input", kRouter, "a replay reads the inputs of its capture", none,
       RuntimeFault::replay_stale_input},
      {"replay-empty", kRouter, "a capture records nothing", none, RuntimeFault::replay_does_nothing},
  };
  return faults;
}

const PlantedFault& find_fault(const std::string& id) {
  std::vector<std::string> ids;
  for (const PlantedFault& fault : planted_faults()) {
    if (fault.id == id) return fault;
    ids.push_back(fault.id);
  }
  throw UsageError("unknown fault '" + id + "'; valid: " + join(ids, ", "));
}

}  // namespace fmoe
