#pragma once

#include <map>

#include "spec/report.hpp"

namespace fmoe {

struct PythonEnvironment {
  std::string executable;  // Empty for none.
  std::string version;
  std::vector<std::string> path;               // Where it imports from.
  std::map<std::string, std::string> engines;  // The folder of each that it would import.
  std::string error;                           // Why it could not be asked.
};

// `option` is a program, "none", or empty for the active environment. Returns nothing but a path, and
// throws UsageError when a named program does not exist.
std::string find_interpreter(const std::string& option);

// Asks the interpreter, because shims, .pth files and editable installs defeat a reading of the files.
// It imports no engine.
PythonEnvironment probe_python(const std::string& executable, const std::vector<std::string>& engines);

FMOE_DECLARE_JSON(PythonEnvironment);

}  // namespace fmoe
