#pragma once

#include "core/shapes.hpp"
#include "kernels/launcher.hpp"

namespace fmoe {

// The bf16 tensors are 16-byte aligned, and every id is in [0, experts).
struct ExpertsBuffers {
  const uint16_t* x;
  const uint16_t* gate_up;
  const uint16_t* down;
  const float* weights;
  const int32_t* ids;
  uint16_t* y;
};

using ExpertsPath = KernelPath<ExpertsShape, ExpertsBuffers>;

extern const ExpertsPath kExpertsTuned;
extern const ExpertsPath kExpertsPortable;

}  // namespace fmoe
