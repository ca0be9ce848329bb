#include "doctor/watched.hpp"

#include <deque>

#include "core/text.hpp"
#include "probes/host/loader.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// `status` has no time for the tens of thousands that a large engine has.
constexpr size_t kMostUnloadedFiles = 1000;

void add_preloads(Footprint& footprint) {
  constexpr const char* kForEveryProcess = "/etc/ld.so.preload";
  footprint.files.insert(kForEveryProcess);
  std::string names =
      variable("LD_PRELOAD").value_or("") + " " + try_read_file(kForEveryProcess).value_or("");
  std::ranges::replace_if(
      names, [](char c) { return c == ':' || c == '\n' || c == '\t'; }, ' ');
  const Tree here("/");
  for (const std::string& name : split(names, ' ')) {
    if (contains(name, '/')) {
      footprint.files.insert(fs::absolute(name));
    } else if (const auto library = resolve_library({here, process_variables(), here}, name)) {
      footprint.files.insert(library->path);
    }
  }
}

// The findings rest on such an engine's files, and so may its failure to start. Nearest the top first.
void add_unloaded_engine(const fs::path& root, Footprint& footprint) {
  const size_t limit = footprint.files.size() + kMostUnloadedFiles;
  for (std::deque folders = {root}; !folders.empty() && footprint.files.size() < limit; folders.pop_front()) {
    footprint.folders.insert(folders.front());
    for (const fs::path& path : list_directory(folders.front())) {
      std::error_code ignored;
      if (contains(std::array{".py", ".so", ".json", ".cu", ".cuh"}, path.extension())) {
        footprint.files.insert(path);
      } else if (path.filename() != "__pycache__" && fs::is_directory(fs::symlink_status(path, ignored))) {
        folders.push_back(path);
      }
    }
  }
}

}  // namespace

Footprint watched_for(const Host& host, Footprint used) {
  for (const auto& [engine, folder] : host.python.engines) {
    const auto first = used.files.lower_bound(folder + "/");
    if (first == used.files.end() || !first->starts_with(folder + "/")) add_unloaded_engine(folder, used);
  }
  for (const std::string& folder : host.python.path) {
    for (const Engine& engine : engines()) used.files.insert(fs::path(folder) / engine.name);
  }
  add_preloads(used);
  return used;
}

Footprint watched_for_layer(Footprint used) {
  add_preloads(used);
  return used;
}

}  // namespace fmoe
