#pragma once

#include "doctor/request.hpp"
#include "harness/targets.hpp"
#include "probes/host/host.hpp"
#include "selection/select.hpp"

namespace fmoe {

// The host and its devices, as the options select them. Nothing has been launched yet.
struct Setup {
  Host host;
  std::string backend;
  Discovery discovery;          // Every visible device.
  std::vector<Target> targets;  // Those that --device asks for.
  std::vector<Finding> findings;
  std::vector<int> left_out;  // Integrated GPUs beside a card, which `mask` hides.
  Variables mask;
  bool only_lists = false;        // No device will be opened.
  WarmProcesses* warm = nullptr;  // The caller's, if it will run a check's lanes.
};

// Throws UsageError when --python does not work.
PythonEnvironment python_for(const Request& request, std::vector<Finding>& findings);
Host probe_for(const Request& request, std::vector<Finding>& findings);

Setup set_up(const Request& request, WarmProcesses* warm = nullptr);

// The second half of set_up: asks the driver, given the host. `cache` may be empty.
Setup find_devices(const Request& request, Setup setup, const std::string& cache);

// Prepares each target in turn, and runs `body` on it. One that cannot be exercised leaves `whole`
// unverified.
void for_usable_targets(Setup& setup, Judgement& whole, const std::function<void(const Target&)>& body);

// The back end that files alone suggest for --backend auto.
std::string likely_backend(const GpuFacts& gpus);

// Ours and every engine's, whether installed or not.
std::vector<Implementation> builtin_implementations();

Overrides current_overrides();
Variables current_fingerprint(const Host& host);

// With the level, seed, deadline, filters and model filled in.
RunOptions run_options(const Request& request);

}  // namespace fmoe
