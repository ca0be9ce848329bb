#pragma once

#include "probes/binary/device_code.hpp"
#include "probes/binary/elf.hpp"
#include "probes/host/tree.hpp"

namespace fmoe {

// What a shared library says about GPUs. Of what it needs, only the vendors' libraries are kept.
struct GpuLibrary {
  fs::path path;
  std::vector<std::string> needed;
  std::vector<std::string> run_path;
  bool run_path_comes_first = false;
  int x86_level = 0;
  DeviceCode code;

  // "nvidia", "amd", or empty for a library that is not for GPUs.
  std::string vendor() const;
};

using GpuLibraries = std::vector<GpuLibrary>;

// Where MoE kernels live. A package's other libraries are often built for one generation only, and rightly.
bool is_principal(const fs::path& library);
// Drops the others. False, and all are kept, when none is principal.
bool keep_principal(GpuLibraries& libraries);

// Nothing when it cannot be read, and the tree then says why.
std::optional<GpuLibrary> read_gpu_library(const Tree& tree, const fs::path& path);

}  // namespace fmoe
