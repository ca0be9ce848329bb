#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace fmoe::hip {

// For each PCI address, the processes that have a compute queue there, by the kernel driver's files.
std::map<std::string, int> compute_processes(const std::filesystem::path& root);

}  // namespace fmoe::hip
