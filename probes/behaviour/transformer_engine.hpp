#pragma once

#include "probes/behaviour/python_probes.hpp"
#include "probes/host/installation.hpp"

namespace fmoe {

// TransformerEngine's private grouped-linear signature, what Megatron-Bridge would pass it, and whether its
// packages agree. `parser` only parses their source. Null when it is not installed.
Json transformer_engine_facts(const Installation& installation, const Json& packages,
                              const Interpreter& parser);

}  // namespace fmoe
