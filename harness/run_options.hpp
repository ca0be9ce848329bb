#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/unrun.hpp"
#include "spec/model.hpp"
#include "spec/report.hpp"

namespace fmoe {

struct Plugin {
  std::string path;
  std::vector<Implementation> implementations;
  bool is_python = false;
  bool uses_triton = false;  // So the cpu back end interprets it, which is slower than emulation.
};

struct RunOptions {
  Level level = Level::standard;
  uint64_t seed = 0;
  double timeout_seconds = 120;
  double interpreted_timeout_seconds = 1200;  // For a Triton plug-in on the cpu back end.
  std::vector<std::string> only;
  std::vector<std::string> skip;
  std::vector<std::string>
      cases;  // Canonical ids. If there are any, they take the place of the level's cases.
  std::optional<Model> model;
  std::optional<std::string> fault;
  std::vector<Plugin> plugins;
  std::string python;
  std::vector<std::string> engines;  // Installed for `python`.
  std::vector<Unrun> left_out;       // Engines that are installed, and cannot run on any of the devices.
  std::vector<CaseResult> earlier_failures;  // Those of the record. Advice is confirmed for them too.
  std::optional<HuntBudget> hunt;            // With it, random cases take the place of the level's.
  bool guard_bands = true;
  bool times_layers = false;
  bool finds_every_failure = false;    // A layer that fails often is not given up.
  bool stop_at_first_failure = false;  // Of each implementation.
  // The handshake for a device's CPU experts, given the results so far. With none, each worker probes for
  // one.
  std::function<std::optional<std::string>(const std::string& device, const std::vector<CaseResult>&)>
      choose_handshake;
  std::function<void(size_t done, size_t total, const std::string& case_id)> progress;
};

// Loading a driver, importing torch or compiling kernels is no case's doing, and has this deadline.
constexpr double kStartSeconds = 900;

}  // namespace fmoe
