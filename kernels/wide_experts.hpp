#pragma once

// The launcher of kernels/device/wide_experts.cuh: both projections of an aligned batch, on Hopper.

#include <functional>

#include "kernels/device/arguments.cuh"
#include "kernels/launcher.hpp"
#include "spec/shapes.hpp"

namespace fmoe {

// Where the decode kernels could take the batch too. It must have tasks enough to fill the GPU.
bool wide_beats_decode(const ExpertsShape& shape);

// The block size that the routes must be aligned to.
int wide_block_routes(const ExpertsShape& shape);

// The values that a row of inputs takes in scratch memory.
int wide_pitch(Format format, int depth);

// How many counters the kernels need for that many aligned blocks.
int wide_counters(int blocks);

struct WideScratch {
  bf16* arranged_x;
  int* counters;
};

// `a` has the alignment, of at most `blocks`, and x already quantised. If the format quantises, that also
// comes between the projections, and gets the number of activations.
void project_wide(Launcher& launcher, const ExpertsShape& shape, const ExpertsArguments& a, int blocks,
                  const WideScratch& scratch, const std::function<void(int64_t)>& quantize);

}  // namespace fmoe
