#pragma once

#include "harness/harness.hpp"

namespace fmoe {

// Leaves in `results.implementations` only the flags that each engine's own parser takes. Importing a parser
// takes seconds, so only an engine that has failed inside a graph is asked, and the others get none.
void confirm_eager_arguments(const RunOptions& options, RunResults& results);

}  // namespace fmoe
