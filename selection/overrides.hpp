#pragma once

#include <map>

#include "spec/report.hpp"

namespace fmoe {

struct Overrides {
  std::map<std::string, std::string> own;  // op -> implementation
  Variables engine_switches;               // Trimmed and in lower case, as engines read them.
};

// "FMOE_MOE_ALIGN_IMPL"
std::string override_variable(const std::string& op);

// Throws UsageError, listing the valid names, for an unknown operation or implementation.
Overrides read_overrides(const Variables& variables, const std::vector<Implementation>& known);

}  // namespace fmoe
