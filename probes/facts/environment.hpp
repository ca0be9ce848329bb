#pragma once

// The Python environment itself: where it is, and how packages are installed into it.

#include "probes/host/installation.hpp"

namespace fmoe {

// The interpreter's own first site-packages.
std::optional<fs::path> main_site(const Installation& installation);
fs::path prefix_of(const fs::path& site);

Json environment_facts(const Installation& installation);

}  // namespace fmoe
