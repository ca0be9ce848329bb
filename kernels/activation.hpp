#pragma once

#include "core/shapes.hpp"
#include "kernels/device/arguments.cuh"

namespace fmoe {

// Every activation as one formula, for the device and the CPU alike.
ActivationArguments activation_arguments(const ExpertsShape& shape);

}  // namespace fmoe
