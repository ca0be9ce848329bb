#pragma once

// One copy of a package, or of a library, that takes the place of another.

#include "probes/host/installation.hpp"

namespace fmoe {

// The keys `hidden`, `checkouts` and `overwritten` of the fact `requirements`. It reads `facts`' torch.
Json copy_facts(const Installation& installation, const Json& facts);

}  // namespace fmoe
