#pragma once

#include <filesystem>
#include <string>

namespace fmoe::hip {

// Processes that have a compute queue on the GPU at that PCI address, by the kernel driver's files. Zero when
// unknown.
int count_compute_processes(const std::filesystem::path& root, const std::string& pci);

}  // namespace fmoe::hip
