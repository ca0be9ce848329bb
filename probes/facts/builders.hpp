#pragma once

// Engines compile kernels at first use. This follows each installed builder to the toolkit that it would
// find.

#include "probes/host/installation.hpp"

namespace fmoe {

// The fact `builders`. Null where nothing would run nvcc. It reads `facts`' nvidia, torch, targets and
// toolchain.
Json builder_facts(const Installation& installation, const Json& facts);

}  // namespace fmoe
