#include "doctor/user_engines.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

// By name. The files are read here, so that a check with no such engine starts no Python for it.
Variables engine_entry_points(const PythonEnvironment& python) {
  Variables found;
  for (const std::string& folder : python.path) {
    for (const fs::path& metadata : list_directory(folder, "*.*-info")) {
      bool in_group = false;
      for (const std::string& raw : split(try_read_file(metadata / "entry_points.txt").value_or(""), '\n')) {
        const std::string line = trim(raw);
        if (line.starts_with('[')) in_group = line == "[fmoe_doctor.engines]";
        const std::vector<std::string> sides = split(line, '=');
        if (in_group && sides.size() == 2 && !line.starts_with('#'))
          found.emplace(trim(sides[0]), trim(sides[1]));
      }
    }
  }
  return found;
}

bool is_reserved_name(const std::string& engine) {
  return engine == "plugin" || std::ranges::count(builtin_engines(), engine, &Engine::name) > 0;
}

}  // namespace

std::optional<std::string> users_engine_in(const std::string& impl) {
  const std::string engine = impl.substr(0, impl.find('.'));
  return engine == impl || is_reserved_name(engine) ? std::nullopt : std::optional(engine);
}

FoundEngines find_engines(const Request& request, const PythonEnvironment& python, const Inspection& how) {
  FoundEngines found;
  std::vector<std::string> users;
  const auto add = [&](const Engine& engine) {
    if (is_reserved_name(engine.name) || contains(users, engine.name))
      throw UsageError(fmt::format("the name {} is taken", engine.name));
    users.push_back(engine.name);
    add_engine(engine);
  };
  for (const std::string& path : request.adapters) {
    try {
      const Engine engine = inspect_adapter({{"file", fs::absolute(path).lexically_normal()}}, how);
      if (!engine.runs(how.on_cpu) && !how.only_lists)
        throw UsageError(fmt::format("its 'runs_on' does not have {}", how.on_cpu ? "cpu" : "gpu"));
      add(engine);
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("cannot use the adapter {}: {}", path, error.what()));
    }
  }
  const std::vector<std::string> from_files = users;
  for (const auto& [name, target] : engine_entry_points(python)) {
    try {
      const Engine engine = inspect_adapter({{"entry_point", target}}, how);
      // A file is the newer copy of an adapter that is being worked on.
      if (!contains(from_files, engine.name)) add(engine);
      if (engine.runs(how.on_cpu) || contains(from_files, engine.name)) continue;
      found.left_out.push_back({.engine = engine.name, .why = "it does not run on this back end"});
    } catch (const UsageError& error) {
      found.left_out.push_back(
          {.engine = name,
           .why = fmt::format("its entry point {} cannot be used: {}", target, error.what()),
           .leaves_unverified = !how.on_cpu});
    }
  }
  for (const Engine& engine : engines()) {
    const bool installed =
        engine.is_builtin() ? python.engines.contains(engine.name) : contains(users, engine.name);
    if (installed && engine.runs(how.on_cpu)) found.to_run.push_back(engine.name);
  }
  return found;
}

}  // namespace fmoe
