#pragma once

#include <vector>

#include "core/json.hpp"
#include "core/names.hpp"

namespace fmoe {

// Which first screens name a package's version.
enum class Shown { never, by_probe, always };
FMOE_NAMES(Shown, "never", "by_probe", "always")

// How a package compiles kernels at first use.
struct Builder {
  std::string name;  // For people. Empty for a package that builds nothing.
  std::string module;
  std::string marker = "__init__.py";  // What that module holds, in the releases that this describes.
  bool through_tvm_ffi = false;
  std::string prebuilt;       // A package of kernels that spares it most builds.
  std::string nvcc_variable;  // Names a compiler in place of the toolkit's.
  std::string header;         // One that it includes, and that a bare compiler lacks.
  std::string oldest_nvcc = "0";
  std::string only_for = "*";
  bool is_optional = false;  // Engines run without it.
  bool runs_ninja = true;
  bool is_only_tried = false;  // Files do not say whether it has all that it needs.
};

// A Python package that bears on MoE work.
struct Package {
  std::string name;  // A glob over distributions, as pip normalises them. Empty when its version is no fact.
  Shown shown = Shown::never;
  bool runs_nvcc = false;                // It builds kernels at first use with the machine's nvcc.
  std::string gpu_code;                  // A glob over the folders whose libraries hold its kernels.
  std::string loose_code;                // A glob over the libraries that it installs beside that folder.
  std::string module;                    // The name that is imported, for the two below.
  std::vector<std::string> loaded_code;  // Globs over what its import loads, besides libraries of kernels.
  bool checks_torch_build = false;       // Its import fails beside a torch for another vendor or CUDA major.
  Builder builder;
  // Globs over packages of prebuilt kernels that declare nothing, and that it refuses at another version.
  std::vector<std::string> companions;
  std::string companion_waiver;  // The variable that turns that check off.
};

void from_json(const Json& json, Package& package);

// Those of packages.json, and then each built-in engine's.
const std::vector<Package>& known_packages();

std::vector<Builder> known_builders();

// The names of those that such a screen shows. The ones that every screen shows come first.
std::vector<std::string> shown_packages(Shown screen);

}  // namespace fmoe
