#pragma once

#include "probes/facts/facts.hpp"

namespace fmoe {

struct LoadedLibrary {
  fs::path path;       // As the loader finds it.
  fs::path file;       // With links followed.
  std::string source;  // What put its folder on the path.
};

// The one that the dynamic loader would pick: by LD_LIBRARY_PATH, then its cache, or else ld.so.conf, then
// the defaults.
std::optional<LoadedLibrary> resolve_library(const Installation& installation, const std::string& soname);

// The first 64-bit entry of an ld.so.cache.
std::optional<std::string> look_up_in_cache(std::string_view cache, std::string_view soname);

}  // namespace fmoe
