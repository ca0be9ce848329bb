#pragma once

#include "probes/host/gpus.hpp"
#include "probes/host/python.hpp"
#include "probes/host/rocm.hpp"

namespace fmoe {

// What a check needs to know of the host, from files and variables. libfmoe reads it too, in its caller's
// process.
struct Host {
  Json description = Json::object();  // Its name, system and processor.
  Variables masks;
  GpuFacts gpus;
  PythonEnvironment python;
  std::map<std::string, std::string> packages;  // Only those that bear on MoE work.
  std::string cuda_driver_library;
  std::vector<std::string> nvrtc;
  HipInstallation hip;
};

Host read_host(const Installation& installation, PythonEnvironment python);
// This host, under this process's variables.
Host probe_host(PythonEnvironment python);

Json facts_of(const Host& host);

// The named parts of the fingerprint, so that a change can be named. `own_switches` are the variables that
// `env` may export, which must not count as one.
Variables fingerprint_parts(const Host& host, const std::vector<std::string>& own_switches);

}  // namespace fmoe
