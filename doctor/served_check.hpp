#pragma once

#include "doctor/request.hpp"

namespace fmoe {

// Checks the MoE layer that an engine builds for `request.model`, and nothing else, and saves the layout's
// record. Throws UsageError.
Report perform_served_check(const Request& request, const ServeCommand& command);

// Checks every back end that the engine offers, and times those that pass.
Report perform_layer_bench(Request request, ServeCommand command);

}  // namespace fmoe
