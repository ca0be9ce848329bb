#pragma once

// Where the GPU packages keep their native code.

#include "probes/host/installation.hpp"

namespace fmoe {

// The folders of those with kernels, or with libraries that an engine loads at start, by module.
std::map<std::string, fs::path> native_packages(const Installation& installation);

// Those that may hold its kernels, the principal ones first.
std::vector<fs::path> kernel_libraries(const Tree& tree, const std::string& package, const fs::path& folder);

// The others that its import loads.
std::vector<fs::path> startup_libraries(const Tree& tree, const std::string& package, const fs::path& folder);

}  // namespace fmoe
