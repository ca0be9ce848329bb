#include "selection/overrides.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"

namespace fmoe {

std::string override_variable(const std::string& op) { return "FMOE_" + upper(op) + "_IMPL"; }

Overrides read_overrides(const Variables& variables, const std::vector<Implementation>& known) {
  Overrides overrides;
  for (const auto& [name, raw] : variables) {
    const std::string value = lower(trim(raw));
    if (value.empty()) continue;
    std::vector<std::string> valid_variables;
    std::vector<std::string> valid_values;
    for (const Implementation& implementation : known) {
      if (implementation.variables.contains(name)) overrides.engine_switches[name] = value;
      if (implementation.role != Role::own) continue;
      add_once(valid_variables, override_variable(implementation.op));
      if (override_variable(implementation.op) != name) continue;
      valid_values.push_back(implementation.name);
      overrides.own[implementation.op] = value;
    }
    if (!glob_match("FMOE_*_IMPL", name) || contains(valid_values, value)) continue;
    if (valid_values.empty())
      throw UsageError(fmt::format("{} names no operation; valid: {}", name, join(valid_variables, ", ")));
    throw UsageError(
        fmt::format("{}={} names no implementation; valid: {}", name, raw, join(valid_values, ", ")));
  }
  return overrides;
}

}  // namespace fmoe
