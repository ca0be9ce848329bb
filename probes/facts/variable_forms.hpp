#pragma once

// What the readers of variables can take: by the entries of variables.json, and by vLLM's own table.

#include "probes/host/installation.hpp"

namespace fmoe {

struct VariableProblem {
  std::string text;
  bool is_ignored = false;  // Whether the variable's reader goes on without it.
};

// The problem with each variable that has one, by its name. It reads `facts`' system and torch.
std::map<std::string, VariableProblem> malformed_variables(const Installation& installation,
                                                           const Json& facts);

}  // namespace fmoe
