#pragma once

#include <string>
#include <vector>

#include "kernels/device/faults.cuh"
#include "runtime/faulty_stream.hpp"
#include "spec/report.hpp"

namespace fmoe {

// A fault that --inject and self-test plant: in some implementations of `op`, or in the runtime under all.
struct PlantedFault {
  std::string id;
  std::string op;
  std::string description;
  KernelFault kernel = KernelFault::none;
  RuntimeFault runtime = RuntimeFault::none;
  Level level = Level::quick;  // The lowest that catches it.
  std::string cases = "*";     // A glob over parameters, which spares self-test the rest of a long level.
  bool cpu_only = false;       // On a GPU its behaviour is undefined.
  bool gpu_only = false;       // Its case needs a GPU with several GiB free.
  std::vector<std::string> victims = {"tuned"};  // Of a kernel fault. The others must be spared.
};

const std::vector<PlantedFault>& planted_faults();

// Throws UsageError, listing the valid ids.
const PlantedFault& find_fault(const std::string& id);

}  // namespace fmoe
