#pragma once

// Releases of a package behave differently, and its installed source says how more surely than its version.

#include "probes/host/installation.hpp"

namespace fmoe {

struct SourceSign {
  std::string module;                // Empty for a sign that is never there.
  std::string file = "__init__.py";  // Under the module's folder. Its last part may be a glob.
  std::string words;                 // What that file holds. Empty when the file alone is the sign.
};

// From a module's name, or an object with the members above.
void from_json(const Json& json, SourceSign& sign);

bool shows(const Installation& installation, const SourceSign& sign);
bool shows_any(const Installation& installation, const std::vector<SourceSign>& signs);

}  // namespace fmoe
