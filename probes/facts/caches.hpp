#pragma once

// The caches of kernels that are built at first use. A builder trusts what it finds in its own.

#include "probes/host/installation.hpp"

namespace fmoe {

// The fact `caches`: those that would stop a builder. It reads `facts`' system, packages, triton and targets.
Json cache_facts(const Installation& installation, const Json& facts);

}  // namespace fmoe
