#pragma once

#include "core/process.hpp"

namespace fmoe {

// Starts fmoe_worker in the user's interpreter, without writing a file. The first request must carry
// python_worker_modules() as "modules".
Command python_worker_command(const std::string& interpreter);
Json python_worker_modules();

// With the interpreter's folder on PATH, as in an activated environment: engines build with the ninja there.
Command engine_worker_command(const std::string& interpreter);

// Runs fmoe_worker/probes/<probe>.py in a worker of its own. Returns its facts, or {"error": cause}.
Json ask_python_worker(const Command& command, const std::string& probe, Json request, double seconds);

}  // namespace fmoe
