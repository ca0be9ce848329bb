#pragma once

#include "cli/options.hpp"
#include "probes/host.hpp"
#include "selection/overrides.hpp"
#include "suites/harness/targets.hpp"

namespace fmoe {

// The host and its devices, as the options select them. Nothing has been launched yet.
struct Setup {
  Host host;
  std::string backend;
  Discovery discovery;          // Every visible device.
  std::vector<Target> targets;  // Those that --device asks for.
  std::vector<Finding> findings;
};

Setup set_up(const Options& options);

// The back end that files alone suggest for --backend auto.
std::string likely_backend(const GpuFacts& gpus);

// Ours and every engine's, whether installed or not.
std::vector<Implementation> builtin_implementations();

Overrides current_overrides();
Variables current_fingerprint(const Host& host);

// With the level, seed, deadline, filters and model filled in.
RunOptions run_options(const Options& options);

}  // namespace fmoe
