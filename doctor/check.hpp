#pragma once

#include "doctor/recorder.hpp"

namespace fmoe {

// Probes the host, runs the suites, selects, and saves the record. Throws UsageError.
Report perform_check(const Request& request);

// The steps that a hunt shares.

// With the engines and plug-ins found. Throws UsageError.
RunOptions check_run_options(const Request& request, const Setup& setup);
// With the host's facts, and no device yet.
Report empty_report(const Request& request, const Setup& setup);
// Tells `run` of the record's failures, which bear on its choice of handshake. It keeps the references.
void weigh_standing_failures(const Setup& setup, const Overrides& overrides, const Recorder& recorder,
                             RunOptions& run);
void prepare_targets(Setup& setup, Report& report);
// For a failure of one of `run.cases` that may need the others, it names them all.
std::string reproduce_command(const Request& request, const RunOptions& run, const CaseResult& failure);

}  // namespace fmoe
