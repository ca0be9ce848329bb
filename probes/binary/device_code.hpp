#pragma once

// Which GPUs the code in a library is for. Neither vendor has a library that says so without its toolkit.

#include <functional>
#include <set>

#include "probes/binary/bytes.hpp"

namespace fmoe {

struct DeviceCode {
  // The targets of each source file, without repeats: "sm_90a", "gfx942", and PTX as "compute_80/8.7" with
  // the version of its instruction set.
  std::set<std::set<std::string>> units;
  std::string nvcc;  // The version that built it, where the code says.
};

// Both throw Unreadable.
DeviceCode read_cuda_fat_binaries(const Bytes& bytes, Extent section);
DeviceCode read_hip_bundles(const Bytes& bytes, Extent section);

// The first kernel in the PTX of each source file whose targets are `wanted`, such as "marlin::Marlin". An
// empty name stands for PTX that does not show one. Throws Unreadable.
std::set<std::string> first_ptx_kernels(const Bytes& bytes, Extent section,
                                        const std::function<bool(const std::set<std::string>&)>& wanted);

// From the banner that CUDA's compilers print, and leave in what they build. Empty when there is none.
std::string cuda_release_in(std::string_view text);

}  // namespace fmoe
