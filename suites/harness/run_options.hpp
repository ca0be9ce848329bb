#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/report.hpp"

namespace fmoe {

struct Plugin {
  std::string path;
  std::vector<Implementation> implementations;
};

struct RunOptions {
  Level level = Level::standard;
  uint64_t seed = 0;
  double timeout_seconds = 120;
  std::vector<std::string> only;
  std::vector<std::string> skip;
  std::optional<std::string> model;
  std::optional<std::string> fault;
  std::vector<Plugin> plugins;
  std::string python;
  std::vector<std::string> engines;  // Installed for `python`.
  bool guard_bands = true;
  bool stop_at_first_failure = false;  // Of each implementation.
  std::function<void(size_t done, size_t total, const std::string& case_id)> progress;
};

// Loading a driver, importing torch or compiling our kernels is no case's doing, and has this deadline.
constexpr double kStartSeconds = 300;

}  // namespace fmoe
