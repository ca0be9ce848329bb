#pragma once

// What the saved record says now. It reads files and variables only, and is the one judge of a record for
// `status`, `env`, `run` and libfmoe.

#include "probes/host/host.hpp"
#include "selection/record_store.hpp"
#include "selection/select.hpp"

namespace fmoe {

// Which record --backend and --python mean, with the last run's filling the gaps.
struct RecordChoice {
  // `guess_backend` is for "auto", and for when there was no last run. A check on the cpu back end does not
  // displace the record of a GPU that is visible.
  RecordChoice(std::string backend_option, const std::string& python_option, std::string (*guess_backend)(),
               const std::optional<ServeCommand>& serve = std::nullopt);

  RecordStore store{state_directory(), host_name()};
  std::string backend;
  std::string interpreter;
  std::optional<ServeCommand> serve;  // With it, the record is that layout's and not the host's.

  std::string record_name(const std::string& of_backend) const;
};

struct Question {
  std::vector<int> devices;  // Empty for every visible one.
  std::optional<Model> model;
  std::vector<Implementation> known;  // This release's. The record adds those of the user's adapters.
  bool in_engine_process = false;     // Engines set variables of their own as they are imported.
};

struct Saved {
  Report report;
  Host host;
  bool stale = false;
  std::optional<Record> record;  // Only if it is not stale.
  Overrides overrides;

  // These suit all of the report's devices at once.
  std::vector<Choice> choices;  // None unless every device has a complete record.
  Variables variables;
  std::map<std::string, std::vector<std::string>> arguments;  // That each engine needs.
};

// The variable in which `env` gives the arguments that the engine needs.
std::string arguments_variable(const std::string& engine);

// Throws UsageError for a bad override.
Saved load_saved(const RecordChoice& choice, const Question& question);

// The variables that `env` may export for `known` are no part of it.
Variables fingerprint_of(const Host& host, const std::vector<Implementation>& known);

}  // namespace fmoe
