#pragma once

#include "doctor/request.hpp"
#include "spec/timings.hpp"

namespace fmoe {

// Times what passed, after a check if the record does not hold one, and saves the timings.
BenchReport perform_bench(const Request& request);

}  // namespace fmoe
