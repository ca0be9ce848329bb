#pragma once

#include "probes/host/loader.hpp"

namespace fmoe {

// Where a libcuda is, what put it there, its version, and whether it is a stub or a compat library.
Json libcuda_facts(const LoadedLibrary& library);

}  // namespace fmoe
