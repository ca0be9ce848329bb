#pragma once

#include <set>
#include <string>

#include "core/json_fields.hpp"

namespace fmoe {

// What a run's workers really depended on. A record goes stale when any of it changes.
struct Footprint {
  std::set<std::string> files;    // Absolute. Modules, libraries and data, loaded or looked for in vain.
  std::set<std::string> folders;  // The names in them matter. "DIR/*.pth" means only names with that ending.
  std::set<std::string> variables;  // Names only, set or not. A value may be a secret.

  void add(Footprint more) {
    files.merge(more.files);
    folders.merge(more.folders);
    variables.merge(more.variables);
  }
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Footprint, files, folders, variables)

}  // namespace fmoe
