#pragma once

// What the GPU packages ask of the other packages, and whether they got it.

#include "probes/host/installation.hpp"

namespace fmoe {

// The fact `requirements`. It reads `facts`' python, environment, packages and torch.
Json requirement_facts(const Installation& installation, const Json& facts);

}  // namespace fmoe
