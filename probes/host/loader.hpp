#pragma once

// Which library the dynamic loader would pick.

#include "probes/host/installation.hpp"

namespace fmoe {

struct LoaderFolder {
  fs::path path;
  std::string source;  // What put it on the search path.
};

struct LoadedLibrary {
  fs::path path;  // As the loader finds it.
  fs::path file;  // With links followed.
  std::string source;
};

// LD_LIBRARY_PATH, ld.so.conf, then the defaults.
std::vector<LoaderFolder> loader_folders(const Installation& installation);

// Where there is an ld.so.cache, it takes the place of ld.so.conf. `run_path` is that of the library that
// asks.
std::optional<LoadedLibrary> resolve_library(const Installation& installation, const std::string& soname,
                                             const std::vector<LoaderFolder>& run_path = {},
                                             bool run_path_comes_first = false);

// The file that it would pick with no run path, LD_PRELOAD or LD_LIBRARY_PATH.
std::optional<fs::path> systems_own_library(const Tree& tree, const std::string& soname);

// The first 64-bit entry of an ld.so.cache. Throws Unreadable when it is none.
std::optional<std::string> look_up_in_cache(std::string_view cache, std::string_view soname);

}  // namespace fmoe
