#pragma once

#include "core/model.hpp"
#include "core/report.hpp"

namespace fmoe {

// Each has the option of its name.
enum class OutputKind { json, junit, markdown, html, prometheus, labels };
FMOE_NAMES(OutputKind, "json", "junit", "markdown", "html", "prometheus", "labels")

struct FleetOptions {
  std::string nodes;
  std::string partition;
  std::string program;
  std::string reports;
  double deadline_seconds = 1800;
  int wait_seconds = 10;
  int parallel = 128;
  std::vector<std::string> srun_arguments;
  std::vector<std::string> check_arguments;  // As they were typed.
};

// The command line, validated. An option that was not given is empty.
struct Options {
  std::string program;
  std::string backend;
  std::vector<int> devices;
  std::string python;
  std::optional<Model> model;
  std::string model_as_given;
  double soak_seconds = 300;
  Level level = Level::standard;
  uint64_t seed = 0;
  std::optional<double> timeout;
  std::vector<std::string> only;
  std::vector<std::string> skip;
  std::vector<std::string> plugins;
  std::vector<std::string> targets;
  std::vector<std::string> rules;
  std::string root;
  std::vector<std::string> site_packages;
  std::string workload = "serve";
  std::optional<std::string> inject;
  std::map<OutputKind, std::string> outputs;
  std::string baseline;
  std::vector<std::string> requirements;
  std::vector<std::string> reports;  // Of `diff`, `matrix` and `render`.
  FleetOptions fleet;
  bool allow_busy = false;
  bool behaviour = false;
  bool redact = false;
  bool strict = false;
  bool no_guard_bands = false;
  bool fail_fast = false;
  bool check_first = false;
  std::string subject;               // Of `list`, `explain`, `snapshot` and `completion`.
  std::vector<std::string> command;  // Of `run`.

  bool is_partial() const {
    return !only.empty() || !skip.empty() || !plugins.empty() || inject || no_guard_bands;
  }
};

}  // namespace fmoe
