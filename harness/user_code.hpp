#pragma once

// Asks workers what the user's own code has: plug-ins, and adapters for whole engines.

#include "harness/run_options.hpp"
#include "spec/engine.hpp"

namespace fmoe {

struct Inspection {
  std::string python;  // Empty for none.
  std::string cache;
  bool on_cpu = false;
  double timeout_seconds = 0;  // For a library. Python has kStartSeconds.
  bool only_lists = false;     // Nothing will be run.
};

// A shared library, or a file that ends in .py. Throws UsageError unless it loads and has an entry point.
Plugin inspect_plugin(const std::string& path, const Inspection& how);

// `source` is {"file": PATH} or {"entry_point": "module:name"}. Throws UsageError with the cause alone.
Engine inspect_adapter(const Json& source, const Inspection& how);

}  // namespace fmoe
