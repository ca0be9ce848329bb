#pragma once

#include "kernels/device/arguments.cuh"
#include "spec/shapes.hpp"

namespace fmoe {

// Every activation as one formula, for the device and the CPU alike.
ActivationArguments activation_arguments(const ExpertsShape& shape);

}  // namespace fmoe
