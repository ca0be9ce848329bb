#pragma once

#include "core/timings.hpp"
#include "kernels/launcher.hpp"

namespace fmoe {

// An emulated device has only the host's.
Limits measure_limits(Launcher& launcher, bool emulated);

}  // namespace fmoe
