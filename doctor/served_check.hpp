#pragma once

#include "doctor/recorder.hpp"

namespace fmoe {

// Checks the MoE layer that an engine builds for `request.model`, and nothing else, and saves the layout's
// record. Throws UsageError.
Report perform_served_check(const Request& request, const ServeCommand& command);

// Checks every back end that the engine offers, and times those that pass.
Report perform_layer_bench(Request request, ServeCommand command);

// The steps that a hunt shares.

struct LayerResults {
  std::vector<Served> served;
  Footprint footprint;
  RunOptions options;
  std::vector<NotChecked> unchecked;  // Parts of the model that the layer leaves out.
};

// Throws UsageError for options that do not go with a layer.
Setup set_up_for_layer(const Request& request, const ServeCommand& command);
// Adds the devices and the cases to the report, and returns the rest.
LayerResults run_layer_cases(const Request& request, const ServeCommand& command, const Setup& setup,
                             const Recorder& recorder, Report& report);
// For a failure of one of `run.cases` that may need the others, it names them all.
std::string repeat_layer_command(const Request& request, const ServeCommand& command, const RunOptions& run,
                                 const CaseResult& failure, const Served& served);

}  // namespace fmoe
