#pragma once

// Whether compiled code serves a GPU. The names are those of DeviceCode.

#include <optional>
#include <set>
#include <string>

namespace fmoe {

struct CodeFit {
  bool native = false;
  // Where there is no native code: the instruction set of the PTX that the driver would compile.
  std::optional<std::string> ptx_isa;
};

CodeFit fit_of(const std::set<std::string>& unit, const std::string& gpu);

}  // namespace fmoe
