#pragma once

// Engines compile kernels at first use. This follows each installed builder to the toolkit that it would
// find.

#include "probes/host/installation.hpp"
#include "spec/packages.hpp"

namespace fmoe {

// Nothing unless it is installed, with what it builds through.
std::optional<fs::path> builder_folder(const Installation& installation, const Builder& builder);
bool is_prebuilt(const Installation& installation, const Builder& builder);

// On PATH, or in the environment's bin, which will be on PATH once that is active.
bool finds_program(const Installation& installation, const std::string& name);

// The fact `builders`. Null where nothing would run nvcc, and nothing lacks hipcc. It reads `facts`' nvidia,
// amd, torch, targets and toolchain.
Json builder_facts(const Installation& installation, const Json& facts);

}  // namespace fmoe
