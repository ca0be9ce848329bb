#pragma once

// Has each installed first-use builder compile and link a small kernel. It needs no GPU.

#include "probes/behaviour/python_probes.hpp"
#include "probes/host/installation.hpp"

namespace fmoe {

// A request for each builder that would compile for one of `facts`' targets.
std::vector<Json> builder_trials(const Installation& installation, const Json& facts);

// The fact `behaviour.builders`. It reads no Tree, so it may run on any thread.
Json try_builders(const Interpreter& python, const std::vector<Json>& trials);

}  // namespace fmoe
