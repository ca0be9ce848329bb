#include "probes/behaviour/python_probes.hpp"

#include "python/embedded_worker.hpp"

namespace fmoe {

Json ask_python(const Interpreter& interpreter, const std::string& name, Json request) {
  Command command = python_worker_command(interpreter.executable);
  if (interpreter.isolated) command.arguments.insert(command.arguments.begin() + 1, {"-I", "-S"});
  request["cache"] = interpreter.cache_directory;
  return ask_python_worker(command, name, std::move(request), interpreter.timeout_seconds);
}

}  // namespace fmoe
