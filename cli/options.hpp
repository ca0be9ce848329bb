#pragma once

#include "doctor/request.hpp"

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

// As they were typed. Zero or empty when not given.
struct LayerOptions {
  std::string engine;
  int tp = 0;
  bool ep = false;
  int max_tokens = 0;
  std::string backend;
  std::string engine_path;

  bool operator==(const LayerOptions&) const = default;
};

// The command line: the request, and how to present its answer.
struct Options : Request {
  std::map<OutputKind, std::string> outputs;
  std::string baseline;
  std::vector<std::string> acceptance_files;
  std::vector<std::string> requirements;
  std::vector<std::string> reports;             // Of `diff`, `matrix` and `render`.
  std::map<std::string, std::string> replaced;  // The options of a report's check that `reproduce` overrides.
  FleetOptions fleet;
  LayerOptions layer;
  std::optional<size_t> hunted_cases;
  bool strict = false;
  bool check_first = false;
  bool if_stale = false;
  std::string subject;               // Of `list`, `explain`, `snapshot`, `reproduce` and `completion`.
  std::vector<std::string> command;  // After "--".
};

}  // namespace fmoe
