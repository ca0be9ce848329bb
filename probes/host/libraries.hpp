#pragma once

// Where the vendors' libraries are. Python's GPU packages load them by path, so the loader's search is not
// all.

#include "probes/host/installation.hpp"

namespace fmoe {

// A folder or a file, in the host's tree or the packages'.
struct Place {
  const Tree* tree;
  fs::path path;
};

// Best first: the Python environment's own, since its kernels meet those, then the toolkits'.
std::vector<Place> cuda_folders(const Installation& installation);
// The Python environment's own, ROCM_PATH, the loader's path, then /opt/rocm*.
std::vector<Place> rocm_folders(const Installation& installation);

// The real paths of the matching files, in the folders' order and without repeats.
std::vector<std::string> find_libraries(const std::vector<Place>& folders, std::string_view pattern);
// The newest in the first folder that has any.
std::optional<Place> best_library(const std::vector<Place>& folders, std::string_view pattern);

// What that variable names: one library, or none for `none`. A path that is no file throws UsageError.
std::optional<std::vector<std::string>> chosen_library(const Installation& installation,
                                                       const std::string& name);

// $FMOE_NVRTC names one library, or `none`.
std::vector<std::string> find_nvrtc(const Installation& installation);

}  // namespace fmoe
