#pragma once

#include "doctor/request.hpp"

namespace fmoe {

// Checks the MoE layer that an engine builds for `request.model`, and nothing else, and saves the layout's
// record. Throws UsageError.
Report perform_served_check(const Request& request, const ServeCommand& command);

}  // namespace fmoe
