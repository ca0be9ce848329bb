#include "probes/facts/cache_places.hpp"

#include "core/embedded.hpp"
#include "core/text.hpp"
#include "probes/host/site_packages.hpp"
#include "spec/declaration.hpp"

namespace fmoe {

std::span<const EmbeddedFile> cache_tables();

void from_json(const Json& json, CacheKind& kind) {
  Declaration(json)
      .required("builder", kind.builder)
      .optional("engine", kind.engine)
      .required("needs", kind.needs)
      .optional("unless", kind.unless)
      .optional("unless_set", kind.unless_set)
      .optional("only_for", kind.only_for)
      .required("folders", kind.folders)
      .optional("is_path_list", kind.is_path_list)
      .required("variable", kind.variable)
      .optional("written", kind.written)
      .optional("written_inside", kind.written_inside)
      .optional("release_of", kind.release_of)
      .optional("depth", kind.depth)
      .optional("lock", kind.lock)
      .optional("lock_unless", kind.lock_unless)
      .optional("loaded_blindly", kind.loaded_blindly)
      .optional("blind_unless", kind.blind_unless)
      .finish();
}

namespace {

const Json& cache_table() {
  static const Json table = parse_json(cache_tables().front().text, "caches.json");
  return table;
}

bool is_installed_kind(const Installation& installation, const CacheKind& kind) {
  return std::ranges::all_of(kind.needs, [&](const SourceSign& sign) { return shows(installation, sign); }) &&
         !shows(installation, kind.unless);
}

bool serves_a_target(const CacheKind& kind, const Json& targets) {
  return kind.only_for == "*" || std::ranges::any_of(targets, [&](const Json& target) {
           return glob_match(kind.only_for, text_at(target, "/name"));
         });
}

bool every_engine_moves(const Installation& installation, const std::string& builder,
                        const std::vector<CacheKind>& kinds) {
  bool is_moved = false;
  for (const std::string engine : cache_table()["engines"]) {
    if (!find_module(installation, engine)) continue;
    is_moved = std::ranges::any_of(
        kinds, [&](const CacheKind& kind) { return kind.builder == builder && kind.engine == engine; });
    if (!is_moved) break;
  }
  return is_moved;
}

// Empty when the variable, or the module, is not there.
std::string start_of_folder(const Installation& installation, const CacheKind& kind,
                            const std::string& start) {
  std::string home = installation.variable("HOME").value_or("");
  if (start == "~") return home;
  const std::string name = start.substr(1);
  if (start.starts_with('@')) return find_module(installation, name).value_or("");
  const std::string value = installation.variable(name).value_or("");
  if (value.starts_with("~/") && !home.empty() && contains(cache_table()["expand_tilde"], Json(name)))
    return home + value.substr(1);
  return kind.is_path_list ? value.substr(0, value.find(':')) : value;
}

std::optional<Cache> placed_cache(const Installation& installation, const CacheKind& kind) {
  for (const std::string& spelling : kind.folders) {
    const std::string start = spelling.substr(0, spelling.find('/'));
    const std::string top = start_of_folder(installation, kind, start);
    if (top.empty()) continue;
    // A relative one depends on where the engine is started.
    if (!top.starts_with('/')) break;
    Cache cache{kind};
    cache.is_in_package = start.starts_with('@');
    cache.folder = {cache.is_in_package ? &installation.package_tree : &installation.tree,
                    fs::path(top + spelling.substr(start.size())).lexically_normal()};
    // The variable that is in force outranks the usual one, unless it is every program's.
    if (start.starts_with('$') && !start.starts_with("$XDG_")) cache.variable = start.substr(1);
    if (shows(installation, kind.lock_unless)) cache.lock.clear();
    if (shows(installation, kind.blind_unless)) cache.loaded_blindly.clear();
    return cache;
  }
  return std::nullopt;
}

}  // namespace

std::vector<Cache> caches_in_use(const Installation& installation, const Json& targets) {
  auto kinds = cache_table()["caches"].get<std::vector<CacheKind>>();
  std::erase_if(kinds, [&](const CacheKind& kind) { return !is_installed_kind(installation, kind); });
  std::vector<Cache> caches;
  for (const CacheKind& kind : kinds) {
    if (!serves_a_target(kind, targets) || !installation.variable(kind.unless_set).value_or("").empty() ||
        (kind.engine.empty() && every_engine_moves(installation, kind.builder, kinds)))
      continue;
    const std::optional<Cache> cache = placed_cache(installation, kind);
    const auto is_same = [&](const Cache& other) {
      return other.builder == cache->builder && other.folder.path == cache->folder.path;
    };
    if (cache && std::ranges::none_of(caches, is_same)) caches.push_back(*cache);
  }
  return caches;
}

}  // namespace fmoe
