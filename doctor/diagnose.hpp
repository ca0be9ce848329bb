#pragma once

#include "doctor/setup.hpp"

namespace fmoe {

// What the driver said, as the facts hold it. Null on the cpu back end.
Json driver_answer(const Setup& setup);

// Applies the rules to the report's facts.
// Without a GPU, the rules that need one are left out.
void add_findings(std::vector<Json> rules, bool has_gpu, Report& report);

// This host's facts, for a check whose targets have been prepared.
Json examine_host(const Request& request, const Setup& setup);

// Adds those facts and the rules' findings to a check's report. What the check saw of the driver outranks
// them.
void diagnose_host(const Request& request, const Setup& setup, Json facts, std::vector<Json> rules,
                   Report& report);

}  // namespace fmoe
