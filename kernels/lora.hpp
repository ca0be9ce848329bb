#pragma once

#include "kernels/launcher.hpp"
#include "spec/lora_shape.hpp"

namespace fmoe {

// Runs forward if there is a `y`, then backward if there is a `dx`. Backward reads H from the workspace,
// where forward left it. The splits must not be negative, and must add up to the shape's rows.
using LoraPath = KernelPath<LoraShape, LoraBuffers>;

extern const LoraPath kLoraTuned;
extern const LoraPath kLoraPortable;

}  // namespace fmoe
