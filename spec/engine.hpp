#pragma once

// What an engine says about itself. docs/adapters.md describes the keys.

#include <map>

#include "spec/packages.hpp"
#include "spec/report.hpp"

namespace fmoe {

// What one of an engine's paths declares besides its Implementation. suites/path_terms.hpp gives it meaning.
struct PathTerms {
  Json takes = Json::object();  // Conditions on a case's shape. Limits of a version are the adapter's skips.
  Json arithmetic = Json::object();
  bool slow_to_load = false;  // Its first use builds an extension, so its operation gets a worker of its own.
};

// A package whose kernels meet the same cases as ours.
struct Engine {
  std::string name;    // A built-in one is installed when Python finds a module of this name.
  Json source;         // Tells a worker where the adapter is.
  int order = 100;     // Its place among the built-in ones, in lists and reports.
  bool serves = true;  // Otherwise it is a library, with no models of its own to cover.
  bool on_gpu = true;
  bool on_cpu = false;
  bool compiles = false;    // Its time goes into compiling kernels, so its cases are spread over workers.
  std::string only_beside;  // An engine without which this one has nothing that we check.
  std::vector<Package> packages;
  std::vector<std::string> variables;  // Globs over those that change what its kernels do.
  // Ways to start it without graphs, best first. Its implementations hold the first, until its parser is
  // asked.
  std::vector<std::vector<std::string>> eager_arguments;
  std::vector<Implementation> implementations;
  std::map<std::string, PathTerms> terms;  // By Implementation::key.

  bool is_builtin() const { return source.contains("builtin"); }
  bool runs(bool emulated) const { return emulated ? on_cpu : on_gpu; }
};

// Throws std::invalid_argument, naming the key.
Engine parse_engine(const Json& description);

// One for each python/fmoe_worker/engines/*/engine.json.
const std::vector<Engine>& builtin_engines();

// The built-in ones, and those added since.
const std::vector<Engine>& engines();
const Engine& engine_named(const std::string& name);

// Replaces one of the same name. No other thread may be using `engines`, and references into it end.
void add_engine(const Engine& engine);

}  // namespace fmoe
