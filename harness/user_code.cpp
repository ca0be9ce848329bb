#include "harness/user_code.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "harness/obstacles.hpp"
#include "harness/worker/worker.hpp"
#include "python/embedded_worker.hpp"
#include "suites/catalog.hpp"
#include "suites/path_terms.hpp"

namespace fmoe {
namespace {

void require_regular_file(const std::string& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) throw UsageError(error ? error.message() : "not a regular file");
}

Json describe_python(const Json& source, const Inspection& how) {
  if (how.python.empty()) throw UsageError("it needs a Python that has torch; name one with --python");
  Json facts =
      ask_python_worker(engine_worker_command(how.python), "description",
                        {{"source", source}, {"on_cpu", how.on_cpu}, {"cache", how.cache}}, kStartSeconds);
  if (!facts.contains("error")) return facts;
  throw_if_host_limit(facts["error"]);
  throw UsageError(facts["error"].get<std::string>());
}

Json describe_library(const std::string& path, const Inspection& how) {
  Deadline deadline(std::max(how.timeout_seconds, 5.0));
  try {
    Json reply = ask_worker(*start_worker(native_worker_command()),
                            {{{"do", "inspect_plugin"}, {"plugin", path}}}, deadline)
                     .header;
    if (reply.contains("detail")) throw UsageError(reply["detail"].get<std::string>());
    return reply;
  } catch (const WorkerLost& lost) {
    throw UsageError(lost.what());
  }
}

}  // namespace

Plugin inspect_plugin(const std::string& path, const Inspection& how) {
  Plugin plugin{.is_python = path.ends_with(".py")};
  Json described;
  try {
    require_regular_file(path);
    plugin.path = fs::absolute(path).lexically_normal();
    described = plugin.is_python ? describe_python({{"plugin", plugin.path}}, how)
                                 : describe_library(plugin.path, how);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot load plug-in {}: {}", path, error.what()));
  }
  plugin.uses_triton = described.value("uses_triton", false);
  std::vector<std::string> symbols;
  for (const Suite& suite : suites()) {
    if (suite.plugin_symbol != nullptr) symbols.emplace_back(suite.plugin_symbol);
    if (!contains(described.at("ops"), Json(suite.op))) continue;
    plugin.implementations.push_back({.op = suite.op,
                                      .name = "plugin." + fs::path(path).stem().string(),
                                      .role = Role::plugin,
                                      .description = plugin.path});
  }
  if (plugin.implementations.empty()) {
    throw UsageError(
        fmt::format("plug-in {} exports none of {} (are they extern \"C\"?)", path, join(symbols, ", ")));
  }
  return plugin;
}

Engine inspect_adapter(const Json& source, const Inspection& how) {
  if (source.contains("file")) require_regular_file(source["file"]);
  const Json description = describe_python(source, how).at("engine");
  try {
    Engine engine = parse_engine(description);
    require_known_terms(engine);
    // The probes and `status` read these two with no Python to ask.
    for (const char* key : {"packages", "order"}) {
      if (description.contains(key)) throw UsageError(fmt::format("only a built-in engine has '{}'", key));
    }
    if (engine.implementations.empty()) throw UsageError("it has no paths");
    if (!engine.only_beside.empty()) engine_named(engine.only_beside);
    engine.source = source;
    return engine;
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
}

}  // namespace fmoe
