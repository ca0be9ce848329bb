#pragma once

#include "doctor/request.hpp"
#include "harness/unrun.hpp"
#include "harness/user_code.hpp"
#include "probes/host/python.hpp"

namespace fmoe {

struct FoundEngines {
  std::vector<std::string> to_run;  // Installed, and able to run on this back end.
  std::vector<Unrun> left_out;      // Entry points that cannot run. They name no device, operation or path.
};

// Adds the engines of --adapter and of the environment's entry points to engines(). Throws UsageError for a
// file that will not do.
FoundEngines find_engines(const Request& request, const PythonEnvironment& python, const Inspection& how);

// What comes before the dot of an implementation's name, if that can only be an engine of the user's. A
// command that starts no Python cannot say more.
std::optional<std::string> users_engine_in(const std::string& impl);

}  // namespace fmoe
