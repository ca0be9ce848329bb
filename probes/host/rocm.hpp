#pragma once

#include "probes/host/installation.hpp"

namespace fmoe {

struct HipInstallation {
  std::string runtime;                 // libamdhip64. Empty when there is none.
  std::vector<std::string> compilers;  // hipRTC, best first.
  std::string rocm_version;            // Where the installation states it.
};

// As the user's process would find them. $FMOE_HIP and $FMOE_HIPRTC each name one library, or `none`.
HipInstallation find_hip(const Installation& installation);

// The two share their first two numbers, until HIP 7.15 is ROCm 10.0.
std::string rocm_version_of_hip(const std::string& hip_version);

}  // namespace fmoe
