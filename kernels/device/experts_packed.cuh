#ifndef FMOE_EXPERTS_PACKED_CUH
#define FMOE_EXPERTS_PACKED_CUH

// Every kernel of one packed format.

#include "experts_portable.cuh"
#include "quantize.cuh"

#if FMOE_HAS_TILES
#include "packed_decode.cuh"
#include "packed_prefill.cuh"

// More threads than they get, which holds them to the registers of 20 waves on a multiprocessor.
#define FMOE_PACKED_DECODE(format, F, stage) \
  FMOE_KERNEL(format##_decode_##stage, 640, ExpertsArguments, a) { packed_decode<F, Stage::stage>(a); }

#define FMOE_PACKED_PREFILL(name, F, G)                                           \
  FMOE_KERNEL(name##_arrange, 256, ArrangeArguments, a) { arrange_inputs<F>(a); } \
  FMOE_KERNEL(name##_gate_up, G::kWaves* kWave, ExpertsArguments, a) {            \
    packed_prefill<F, G, Stage::gate_up>(a);                                      \
  }                                                                               \
  FMOE_KERNEL(name##_down, G::kWaves* kWave, ExpertsArguments, a) { packed_prefill<F, G, Stage::down>(a); }

#define FMOE_TUNED_KERNELS(format, F)    \
  FMOE_PACKED_DECODE(format, F, gate_up) \
  FMOE_PACKED_DECODE(format, F, down)    \
  FMOE_NARROW_KERNELS(FMOE_PACKED_PREFILL, format, F)
#else
#define FMOE_TUNED_KERNELS(format, F)
#endif

#define FMOE_PACKED_KERNELS(format, F) \
  FMOE_PORTABLE_KERNELS(format, F)     \
  FMOE_TUNED_KERNELS(format, F)

#endif
