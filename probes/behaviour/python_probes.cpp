#include "probes/behaviour/python_probes.hpp"

#include "python/embedded_worker.hpp"

namespace fmoe {

Json ask_python(const Interpreter& interpreter, const std::string& name, Json request) {
  Command command = python_worker_command(interpreter.executable);
  if (interpreter.isolated) command.arguments.insert(command.arguments.begin() + 1, {"-I", "-S"});
  request.update({{"do", "probe"},
                  {"probe", name},
                  {"modules", python_worker_modules()},
                  {"cache", interpreter.cache_directory}});
  try {
    const Json reply =
        WorkerProcess(command).request({request}, deadline_in(interpreter.timeout_seconds)).header;
    return reply.contains("facts") ? reply["facts"] : Json{{"error", reply.value("detail", "")}};
  } catch (const WorkerLost& lost) {
    return {{"error", lost.what()}};
  }
}

}  // namespace fmoe
