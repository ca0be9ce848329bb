#pragma once

// Variables that are set to something which their reader cannot take.

#include "probes/host/installation.hpp"

namespace fmoe {

// The fact `bad_variables`. It reads `facts`' system, nvidia, amd, torch, triton and targets.
Json bad_variable_facts(const Installation& installation, const Json& facts);

}  // namespace fmoe
