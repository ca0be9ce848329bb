#pragma once

#include <vector>

#include "core/environment.hpp"

namespace fmoe {

// A line such as `cuda-toolkit[cublas] (==13.0.3) ; platform_system == "Linux"`.
struct PythonRequirement {
  explicit PythonRequirement(std::string_view line);

  // False, too, when its marker is malformed or asks for what `environment` does not have.
  bool applies_in(const Variables& environment) const;

  std::string name;  // Normalised, as are the extras.
  std::vector<std::string> extras;
  std::string specifiers;  // Empty for any version, and for a URL.
  std::string marker;
};

}  // namespace fmoe
