#pragma once

// What the native worker tells its parent about its own process.

#include "spec/footprint.hpp"

namespace fmoe {

// The driver, the compiler and whatever else the loader has brought in.
Footprint loaded_libraries();

// Under `ulimit -v`, code that does not check an allocation dies as a faulty kernel would. From now on, a
// crash that follows a refused allocation says so.
void explain_crashes_for_lack_of_memory();

}  // namespace fmoe
