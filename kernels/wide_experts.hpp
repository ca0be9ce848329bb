#pragma once

// Launches both projections on Hopper: of an aligned batch with kernels/device/wide_experts.cuh, and of a
// sparse one with the kernels that sparse_arguments.cuh describes.

#include <functional>

#include "kernels/device/arguments.cuh"
#include "kernels/launcher.hpp"
#include "spec/shapes.hpp"

namespace fmoe {

// Whether the sparse kernels take the batch.
bool is_sparse(const ExpertsShape& shape);

// `a` needs no alignment, and has x as the caller gave it.
void project_sparse(Launcher& launcher, const ExpertsShape& shape, const ExpertsArguments& a);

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

// `a` has the alignment, of at most `blocks`. Int8 inputs have launches of their own: x is already quantised,
// and `quantize` comes between the projections, with the number of activations.
void project_wide(Launcher& launcher, const ExpertsShape& shape, const ExpertsArguments& a, int blocks,
                  const WideScratch& scratch, const std::function<void(int64_t)>& quantize);

}  // namespace fmoe
