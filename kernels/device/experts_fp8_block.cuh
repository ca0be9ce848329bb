#include "experts_packed.cuh"

#if FMOE_WIDE_TILES
#include "fp8_wide_prefill.cuh"
#endif

// Twice the threads that they get, which holds them to the registers of two blocks on a multiprocessor.
#define FMOE_FP8_PREFILL(name, F, G)                                                             \
  FMOE_KERNEL(name##_arrange, 256, ArrangeArguments, a) { arrange_inputs<F, G>(a); }             \
  FMOE_KERNEL(name##_gate_up, 512, ExpertsArguments, a) { fp8_wide_prefill<Stage::gate_up>(a); } \
  FMOE_KERNEL(name##_down, 512, ExpertsArguments, a) { fp8_wide_prefill<Stage::down>(a); }

namespace fmoe::device {
FMOE_PORTABLE_KERNELS(fp8_block, Fp8Block)
FMOE_TUNED_KERNELS(fp8_block, Fp8Block, FMOE_FP8_PREFILL)
}  // namespace fmoe::device
