#pragma once

#include "cli/output.hpp"
#include "reports/gate.hpp"

namespace fmoe {

// Reads --baseline and checks --require. Throws UsageError.
GateRules gate_rules(const Options& options);
// Throws UsageError when --require names an engine that is neither built in nor in the reports.
void require_known_engines(const GateRules& rules, const Report& report);

// Refuses a report that `status` wrote: with no passes in it, a gate would miss what was lost.
Report read_whole_report(const std::string& path);

// Also refuses one in which nothing ran, and keeps only the models that its own passes earn.
Report read_baseline(const std::string& path);

// Applies --accept, as of today.
void accept_known_failures(const Options& options, Report& report);

// Gates and writes the report that `make` returns, and gives the exit code. Bad options show before it is
// called.
int deliver_report(const Options& options, const std::function<Report()>& make);

}  // namespace fmoe
