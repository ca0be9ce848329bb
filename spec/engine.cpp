#include "spec/engine.hpp"

#include "core/embedded.hpp"
#include "core/sorting.hpp"
#include "core/text.hpp"
#include "spec/declaration.hpp"

namespace fmoe {

std::span<const EmbeddedFile> engine_descriptions();

namespace {

void require_of_engine(bool condition, const std::string& problem) {
  if (!condition) throw std::invalid_argument(problem);
}

// Names become parts of case ids, globs and variables.
void require_plain_name(const std::string& name) {
  require_of_engine(
      !name.empty() && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos,
      "the name '" + name + "' must be of lower-case letters, digits and _");
}

// A workaround is its entry point under other variables, and declares only what differs.
void inherit_from_entry(const Engine& engine, Implementation& path, PathTerms& terms) {
  const std::string key = path.op + "/" + engine.name + "." + path.replaces;
  const auto entry = std::ranges::find(engine.implementations, key, &Implementation::key);
  require_of_engine(entry != engine.implementations.end() && entry->role == Role::entry,
                    "'replaces' must name an earlier entry point of the same operation");
  require_of_engine(!path.variables.empty(), "a workaround needs 'variables'");
  path.replaces = entry->name;
  terms = engine.terms.at(key);
  if (!path.description.empty()) return;
  path.description = entry->description + ", with";
  for (const auto& [name, value] : path.variables) path.description.append(" " + name).append("=" + value);
}

void add_engine_path(Engine& engine, const Json& entry) {
  Implementation path{.role = Role::entry, .engine = engine.name};
  PathTerms terms;
  Declaration keys(entry);
  keys.required("op", path.op)
      .required("name", path.name)
      .optional("description", path.description)
      .optional("role", path.role)
      .optional("replaces", path.replaces)
      .optional("variables", path.variables)
      .optional("uses", path.uses);
  if (path.role == Role::workaround) inherit_from_entry(engine, path, terms);
  keys.optional("takes", terms.takes)
      .optional("arithmetic", terms.arithmetic)
      .optional("slow_to_load", terms.slow_to_load)
      .finish();
  require_plain_name(path.name);
  require_of_engine(path.role != Role::own && path.role != Role::plugin,
                    "'role' must be entry, workaround or internal");
  require_of_engine(path.role == Role::workaround || (path.replaces.empty() && path.variables.empty()),
                    "only a workaround has 'replaces' and 'variables'");
  path.name.insert(0, engine.name + ".");
  if (path.description.empty()) path.description = path.name;
  for (std::string& callee : path.uses) {
    callee.insert(callee.find('/') + 1, engine.name + ".");
    require_of_engine(engine.terms.contains(callee), "'uses' must name earlier paths, as OP/NAME");
  }
  if (!engine.eager_arguments.empty()) path.eager_arguments = engine.eager_arguments.front();
  require_of_engine(engine.terms.emplace(path.key(), terms).second, "it is listed twice");
  engine.implementations.push_back(path);
}

std::vector<Engine>& engine_registry() {
  static std::vector<Engine> all = builtin_engines();
  return all;
}

}  // namespace

Engine parse_engine(const Json& description) {
  Engine engine;
  std::vector<std::string> devices = {"gpu"};
  std::vector<Json> paths;
  Declaration(description)
      .required("name", engine.name)
      .optional("order", engine.order)
      .optional("serves", engine.serves)
      .optional("runs_on", devices)
      .optional("compiles", engine.compiles)
      .optional("only_beside", engine.only_beside)
      .optional("packages", engine.packages)
      .optional("variables", engine.variables)
      .optional("eager_arguments", engine.eager_arguments)
      .required("paths", paths)
      .finish();
  require_plain_name(engine.name);
  engine.on_gpu = contains(devices, "gpu");
  engine.on_cpu = contains(devices, "cpu");
  require_of_engine(!devices.empty() && std::ssize(devices) == int{engine.on_gpu} + int{engine.on_cpu},
                    "'runs_on' takes gpu, cpu or both, not [" + join(devices, ", ") + "]");
  for (size_t index = 0; index < paths.size(); ++index) {
    try {
      add_engine_path(engine, paths[index]);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument("path " + std::to_string(index + 1) + ": " + error.what());
    }
  }
  return engine;
}

const std::vector<Engine>& builtin_engines() {
  static const std::vector<Engine> all = [] {
    std::vector<Engine> list;
    for (const EmbeddedFile& file : engine_descriptions()) {
      Engine& engine = list.emplace_back(parse_engine(parse_json(file.text, file.name)));
      engine.source = {{"builtin", engine.name}};
    }
    sort_rising(list, &Engine::order);
    return list;
  }();
  return all;
}

const std::vector<Engine>& engines() { return engine_registry(); }

const Engine& engine_named(const std::string& name) {
  const auto found = std::ranges::find(engines(), name, &Engine::name);
  require_of_engine(found != engines().end(), "unknown engine " + name);
  return *found;
}

void add_engine(const Engine& engine) {
  std::vector<Engine>& all = engine_registry();
  const auto found = std::ranges::find(all, engine.name, &Engine::name);
  (found == all.end() ? all.emplace_back() : *found) = engine;
}

}  // namespace fmoe
