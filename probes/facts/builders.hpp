#pragma once

// Engines compile kernels at first use. This follows each installed builder to the toolkit that it would
// find.

#include "probes/host/installation.hpp"
#include "spec/packages.hpp"

namespace fmoe {

// Nothing unless it is installed, with what it builds through.
std::optional<fs::path> builder_folder(const Installation& installation, const Builder& builder);
bool is_prebuilt(const Installation& installation, const Builder& builder);

// The fact `builders`. Null where nothing would run nvcc. It reads `facts`' nvidia, torch, targets and
// toolchain.
Json builder_facts(const Installation& installation, const Json& facts);

}  // namespace fmoe
