#pragma once

// A case that --case names must run. Where it cannot, the check says so and is not safe.

#include "harness/targets.hpp"
#include "selection/select.hpp"

namespace fmoe {

// Throws UsageError for an id that no worker would be given, with the reason.
void require_named_cases_planned(const std::vector<Target>& targets, const RunOptions& run);

// A named case that was skipped leaves the verdict unverified, however many others passed.
void weigh_named_cases(Judgement& judgement, const Report& report, const RunOptions& run);

}  // namespace fmoe
