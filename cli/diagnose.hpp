#pragma once

#include "cli/setup.hpp"

namespace fmoe {

// This host's facts, for a check whose targets have been prepared.
Json examine_host(const Options& options, const Setup& setup);

// Adds those facts and the rules' findings to a check's report. What the check saw of the driver outranks
// them.
void diagnose_host(const Options& options, const Setup& setup, Json facts, std::vector<Json> rules,
                   Report& report);

// Removes host and user names and GPU serials.
void redact(Report& report);

}  // namespace fmoe
