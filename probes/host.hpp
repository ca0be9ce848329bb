#pragma once

#include "probes/gpus.hpp"
#include "probes/python.hpp"
#include "probes/rocm.hpp"

namespace fmoe {

// Everything known about the host from files and variables.
struct Host {
  GpuFacts gpus;
  PythonEnvironment python;
  std::map<std::string, std::string> packages;  // Only those that bear on MoE work.
  std::string cuda_driver_library;
  std::vector<std::string> nvrtc;
  HipInstallation hip;
};

Host probe_host(PythonEnvironment python);

Json facts_of(const Host& host);

// The named parts of the fingerprint, so that a change can be named. `own_switches` are the variables that
// `env` may export, which must not count as one.
Variables fingerprint_parts(const Host& host, const std::vector<std::string>& own_switches);

}  // namespace fmoe
