#pragma once

// What the readers of variables can take: by the entries of variables.json, and by vLLM's own table.

#include "probes/host/installation.hpp"

namespace fmoe {

// The problem with each variable that has one, by its name. It reads `facts`' system and torch.
std::map<std::string, std::string> malformed_variables(const Installation& installation, const Json& facts);

}  // namespace fmoe
