#pragma once

#include "core/process.hpp"

namespace fmoe {

// Starts fmoe_worker in the user's interpreter, without writing a file. The first request must carry
// python_worker_modules() as "modules".
Command python_worker_command(const std::string& interpreter);
Json python_worker_modules();

}  // namespace fmoe
