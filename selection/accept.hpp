#pragma once

// What --accept does to a finished report. The record and the selection never see it, so libfmoe cannot come
// to run a kernel that failed.

#include "spec/acceptance.hpp"
#include "spec/report.hpp"

namespace fmoe {

// Whether it is one of those that `apply_acceptances` adds.
bool is_about_acceptance(const Finding& finding);

// Marks what the entries accept on that day, adds a finding about each entry, and lifts an `unsafe` verdict
// if nothing else is wrong. `today` is YYYY-MM-DD.
void apply_acceptances(const std::vector<Acceptance>& entries, const std::string& today, Report& report);

}  // namespace fmoe
