#pragma once

#include "doctor/request.hpp"

namespace fmoe {

// Runs random cases within `request.hunt`: on the kernels, or with `request.serve` on that engine's layer.
// The verdict covers only those cases and the failures that stand. Throws UsageError.
Report perform_hunt(const Request& given);

}  // namespace fmoe
