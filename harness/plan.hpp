#pragma once

#include "core/environment.hpp"
#include "core/process.hpp"
#include "harness/targets.hpp"
#include "spec/engine.hpp"
#include "suites/case.hpp"

namespace fmoe {

class ForkServer;
class SharedProcess;

struct Job {
  const Case* test;
  size_t case_index;  // Its place among all cases.
  Implementation implementation;
  Mode mode;
};

// The jobs of one worker, in the order of the cases.
struct Lane {
  std::string device;
  std::string variant;  // Such as "wave 64", on the cpu back end.
  std::string engine;
  Command command;
  Json open;
  std::vector<Implementation> implementations;
  std::vector<Job> jobs;                                  // None in a hunt, which draws them as it goes.
  double timeout_seconds = RunOptions{}.timeout_seconds;  // For one case.
  bool is_python = false;
  bool emulated = false;
  bool needs_handshake = false;  // It runs after the device's handshake has been chosen.
  // The lane is a session of this process, if it has one. Its results then hold only if every such lane of
  // the device passes: see run_cases.
  std::shared_ptr<SharedProcess> process;
  bool in_shared_plan = false;  // It has a `process`, or its cases are too large for one that others use.
  bool may_fork = false;        // It is an engine's, and no repeat that needs an interpreter of its own.
  std::shared_ptr<ForkServer> fork_server;  // Only where several lanes may fork.
};

// Lanes that run side by side, and share their references.
using Phase = std::vector<Lane>;

// Each kind of worker, with all of its jobs. First ours, and each plug-in's.
std::vector<Lane> native_lanes(const Target& target, const RunOptions& options);
// One for each engine; or with `slow_to_load`, for each operation that an engine has marked so.
std::vector<Lane> engine_lanes(const Target& target, const RunOptions& options, bool slow_to_load);

// Our own worker for the device, and then those of the engines.
std::vector<Lane> worker_kinds(const Target& target, const RunOptions& options);

// For each stream of a hunt's cases, the workers that run it: ours, each plug-in's, and each engine's.
std::vector<std::vector<Lane>> hunting_lanes(const Target& target, const RunOptions& options);

// What the level or the named cases, and the model, filters and back end leave for these implementations.
std::vector<Job> plan_jobs(const std::vector<Implementation>& implementations, const RunOptions& options,
                           bool emulated);

// Ours, every engine's whether installed or not, and the plug-ins'. Best first within each operation.
std::vector<Implementation> known_implementations(const RunOptions& options);

// What the first request to a Python worker says about its engine.
Json worker_request_for(const Engine& engine);

bool passes_filters(const std::string& case_id, const RunOptions& options);

}  // namespace fmoe
