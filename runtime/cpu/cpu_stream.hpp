#pragma once

#include "runtime/device.hpp"

namespace fmoe::cpu {

// What a Kernel points to on this back end.
struct LoadedKernel {
  const HostKernel* code;
  int planted_fault;
};

// Its work runs in order on a thread of its own.
std::unique_ptr<Stream> create_stream(int wave, int rdna_generation);

}  // namespace fmoe::cpu
