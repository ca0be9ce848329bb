#pragma once

#include "kernels/launcher.hpp"
#include "spec/timings.hpp"

namespace fmoe {

// An emulated device has only the host's.
Limits measure_limits(Launcher& launcher, bool emulated);

}  // namespace fmoe
