#pragma once

#include "cli/options.hpp"
#include "selection/saved.hpp"

namespace fmoe {

// A check takes its back end and interpreter from the host, and not from the last run.
Options as_a_check_takes_them(Options options);

RecordChoice choose_record(const Options& options);

// For the devices of --device, or else for every visible one.
Saved saved_for(const Options& options);

// For a check that stands in for an earlier one: without its adapters, their engines would drop out unseen.
Options with_earlier_adapters(const Options& options);

// With --if-stale, the saved report, if it answers the same question at that level or a higher one.
std::optional<Report> verdict_that_holds(const Options& options);

// The exit code, after saying why when it is not zero.
int refusal(const Report& report, const Options& options);

// What someone who starts a server on this verdict should know, a line each.
std::vector<std::string> caveats_of(const Report& report);

}  // namespace fmoe
