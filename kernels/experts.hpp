#pragma once

#include "kernels/launcher.hpp"
#include "spec/shapes.hpp"

namespace fmoe {

// For every weight format. Each id is in [0, experts), or -1 if the shape drops routes.
using ExpertsPath = KernelPath<ExpertsShape, ExpertsBuffers>;

extern const ExpertsPath kExpertsTuned;
extern const ExpertsPath kExpertsPortable;

}  // namespace fmoe
