#pragma once

#include <cstdint>
#include <memory>

#include "runtime/device.hpp"

namespace fmoe::cpu {

// Runs grids on the calling thread, one block at a time, with a fiber for each GPU thread. Successive
// launches take threads and blocks forwards, backwards and shuffled, since one fixed order hides races.
class Emulator {
 public:
  explicit Emulator(int wave, int rdna_generation = 0);
  ~Emulator();

  // Throws DeviceError for a divergent barrier, or for a launch that a GPU would refuse.
  void run(const HostKernel& kernel, const Launch& launch, int planted_fault);

  struct State;

 private:
  std::unique_ptr<State> m_state;
};

}  // namespace fmoe::cpu
