#ifndef FMOE_PIPELINE_CUH
#define FMOE_PIPELINE_CUH

// What Hopper's kernels need beyond the prelude, or the cpu back end's model of it.

#ifdef FMOE_EMULATED
#include "pipeline_cpu.cuh"
#else
#include "pipeline_hopper.cuh"
#endif

#endif
