#pragma once

#include "doctor/request.hpp"

namespace fmoe {

// Probes the host, runs the suites, selects, and saves the record. Throws UsageError.
Report perform_check(const Request& request);

}  // namespace fmoe
