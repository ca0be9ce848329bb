#pragma once

#include "doctor/request.hpp"

namespace fmoe {

// Facts and findings, without the suites: unsafe when a finding is an error, and otherwise unverified.
Report perform_probe(const Request& request);

// Saves what a probe reads, in a new or empty folder. Throws UsageError.
void save_snapshot(const Request& request, const std::filesystem::path& folder);

}  // namespace fmoe
