#include "python/embedded_worker.hpp"

#include "core/embedded.hpp"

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

}  // namespace fmoe
