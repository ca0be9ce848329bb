#pragma once

#include <vector>

#include "core/json.hpp"
#include "core/names.hpp"

namespace fmoe {

// Which first screens name a package's version.
enum class Shown { never, by_probe, always };
FMOE_NAMES(Shown, "never", "by_probe", "always")

// A Python package that bears on MoE work.
struct Package {
  std::string name;  // A glob over distributions, as pip normalises them. Empty when its version is no fact.
  Shown shown = Shown::never;
  bool runs_nvcc = false;  // It builds kernels at first use with the machine's nvcc.
  std::string gpu_code;    // A glob over the folders whose libraries hold its kernels.
  std::string loose_code;  // A glob over the libraries that it installs beside that folder.
};

void from_json(const Json& json, Package& package);

// Those of packages.json, and then each built-in engine's.
const std::vector<Package>& known_packages();

// The names of those that such a screen shows. The ones that every screen shows come first.
std::vector<std::string> shown_packages(Shown screen);

}  // namespace fmoe
