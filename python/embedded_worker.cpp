#include "python/embedded_worker.hpp"

#include "core/embedded.hpp"
#include "core/text.hpp"

namespace fmoe {

std::span<const EmbeddedFile> python_sources();

Json python_worker_modules() {
  Json modules;
  for (const EmbeddedFile& file : python_sources()) modules[std::string(file.name)] = file.text;
  return modules;
}

Command python_worker_command(const std::string& interpreter) {
  return {{interpreter, "-c", python_worker_modules().at("bootstrap.py")}};
}

Command engine_worker_command(const std::string& interpreter) {
  Command command = python_worker_command(interpreter);
  const std::string folder = fs::path(interpreter).parent_path();
  const std::string path = variable("PATH").value_or("/usr/bin:/bin");
  // Moving /usr/bin to the front would hide the compiler that the user has chosen.
  if (!folder.empty() && !contains(split(path, ':'), folder)) command.variables["PATH"] = folder + ":" + path;
  return command;
}

Json ask_python_worker(const Command& command, const std::string& probe, Json request, double seconds) {
  request.update({{"do", "probe"}, {"probe", probe}, {"modules", python_worker_modules()}});
  try {
    const Json reply = WorkerProcess(command).request({request}, deadline_in(seconds)).header;
    return reply.contains("facts") ? reply["facts"] : Json{{"error", reply.value("detail", "")}};
  } catch (const WorkerLost& lost) {
    return {{"error", lost.what()}};
  }
}

}  // namespace fmoe
