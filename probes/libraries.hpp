#pragma once

#include "core/files.hpp"

namespace fmoe {

// LD_LIBRARY_PATH, then ld.so.conf, then the default folders.
std::vector<fs::path> loader_directories(const fs::path& root);

// The real paths of the matching files, in the folders' order and without repeats.
std::vector<std::string> find_libraries(const std::vector<fs::path>& directories, std::string_view pattern);

// What that variable names: one library, or none for `none`. A path that is no file throws UsageError.
std::optional<std::vector<std::string>> chosen_library(const std::string& name);

// Best first: the Python environment's own, since its kernels meet that compiler, then the toolkits'.
// $FMOE_NVRTC names one library, or `none`.
std::vector<std::string> find_nvrtc(const fs::path& root, const std::vector<std::string>& python_path);

}  // namespace fmoe
