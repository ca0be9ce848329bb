#pragma once

#include "core/json.hpp"

namespace fmoe {

struct Interpreter {
  std::string executable;
  double timeout_seconds = 0;
  bool isolated = false;        // It sees only its own standard library.
  std::string cache_directory;  // Empty for no cache.
};

// What fmoe_worker/probe_<name>.py answers in a new process, or {"error": ...}.
Json ask_python(const Interpreter& interpreter, const std::string& name, Json request);

}  // namespace fmoe
