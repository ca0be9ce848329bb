#include "doctor/ggml_installation.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "probes/facts/ggml_libraries.hpp"

namespace fmoe {
namespace {

fs::path named_by_engine_path(const std::string& given) {
  std::error_code ignored;
  if (!fs::exists(given, ignored)) throw UsageError("--engine-path " + given + ": no such file or folder");
  return ggml_engine_at(Tree("/"), fs::absolute(given).lexically_normal());
}

std::optional<fs::path> chosen_ggml_engine(const std::string& given, const std::string& program,
                                           bool prefers_ollama) {
  if (!program.empty()) {
    std::optional<fs::path> own = find_program(program);
    if (!own) throw UsageError("the command's " + program + " is no program here");
    std::error_code ignored;
    if (!given.empty() && !fs::equivalent(named_by_engine_path(given), *own, ignored))
      throw UsageError(fmt::format("--engine-path is {}, but the command starts {}", given, own->string()));
    return own;
  }
  if (!given.empty()) return named_by_engine_path(given);
  if (auto ollama = prefers_ollama ? find_program("ollama") : std::nullopt) return ollama;
  for (const char* name : kGgmlPrograms) {
    if (auto found = find_program(name)) return found;
  }
  return std::nullopt;
}

}  // namespace

GgmlInstallation find_ggml_installation(const std::string& given, const std::string& program,
                                        bool prefers_ollama) {
  const std::optional<fs::path> path = chosen_ggml_engine(given, program, prefers_ollama);
  if (!path) return {.obstacle = "no llama-server, llama-cli or ollama is on PATH; give --engine-path"};
  const Tree here("/");
  return read_ggml_installation({here, process_variables(), here}, *path);
}

}  // namespace fmoe
