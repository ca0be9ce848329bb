#pragma once

#include <functional>

#include "spec/acceptance.hpp"
#include "spec/model.hpp"
#include "spec/report.hpp"

namespace fmoe {

constexpr double kUsualDurationSeconds = 300;

// What the user asked for, validated. Whatever was not given is empty.
struct Request {
  std::string program;  // As it was typed, for the commands that a report suggests.
  std::string backend;
  std::vector<int> devices;
  std::string python;
  std::optional<Model> model;
  std::string model_as_given;
  std::optional<ServeCommand> serve;       // With it, the request is about that engine's layer alone.
  std::optional<double> duration_seconds;  // Of a soak or a hunt.
  std::optional<HuntBudget> hunt;
  Level level = Level::standard;
  uint64_t seed = 0;
  std::optional<double> timeout;
  std::vector<std::string> only;
  std::vector<std::string> skip;
  std::vector<std::string> cases;  // Canonical ids.
  std::vector<std::string> plugins;
  std::vector<std::string> adapters;
  std::vector<std::string> targets;
  std::vector<std::string> rules;
  std::vector<Acceptance> acceptances;
  std::string root;
  std::string probed_engine;  // The --engine-path of `probe` and `snapshot`.
  std::vector<std::string> site_packages;
  std::string workload = "serve";
  std::optional<std::string> inject;
  bool allow_busy = false;
  bool behaviour = false;
  bool redact = false;
  bool no_guard_bands = false;
  bool fail_fast = false;
  bool times_layers = false;  // Each back end of `serve` that passes is timed too.

  // How the work tells its caller where it is. `done == total` ends a stage.
  std::function<void(size_t done, size_t total, const std::string& what)> progress =
      [](size_t, size_t, const std::string&) {};
  std::function<void(const std::string& message)> notify = [](const std::string&) {};

  // A partial run is never recorded.
  bool is_partial() const {
    return !only.empty() || !skip.empty() || !cases.empty() || !plugins.empty() || inject || no_guard_bands;
  }
};

}  // namespace fmoe
