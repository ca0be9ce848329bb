#include "probes/facts/loading.hpp"

#include <deque>

#include "core/text.hpp"
#include "probes/facts/environment.hpp"
#include "probes/facts/facts.hpp"
#include "probes/host/site_packages.hpp"

namespace fmoe {
namespace {

FileBytes bytes_of(const Tree& tree, const fs::path& path) {
  return FileBytes(tree.outside(tree.resolve(path).value_or(path)));
}

// What cannot be read gives no fault here. If it is a package's own, `unknown` names it.
template <typename Result>
Result read_or_empty(Result (*read)(const FileBytes&), const Tree& tree, const fs::path& path) {
  try {
    return read(bytes_of(tree, path));
  } catch (const Unreadable&) {
    return {};
  }
}

// No wheel preloads these from a place of its own, so one that the loader cannot find is missing.
bool comes_from_the_system(const std::string& soname) {
  return matches_any(
      {"libnuma.so*", "libibverbs.so*", "libmlx5.so*", "librdmacm.so*", "libhwloc.so*", "libmpi*.so*"},
      soname);
}

// Conda's Python has its own lib folder in its run path, and so does a virtual environment made from it.
std::optional<fs::path> conda_library_folder(const Installation& installation) {
  const std::optional<fs::path> site = main_site(installation);
  if (!site) return std::nullopt;
  const Tree& tree = installation.package_tree;
  const std::optional<std::string> home = tree.field(prefix_of(*site) / "pyvenv.cfg", "home", '=');
  const fs::path base = home ? fs::path(*home).parent_path() : prefix_of(*site);
  return tree.exists(base / "conda-meta") ? std::optional(base / "lib") : std::nullopt;
}

}  // namespace

std::vector<LoaderFolder> run_path_of(const fs::path& library, const std::vector<std::string>& entries) {
  std::vector<LoaderFolder> folders;
  for (std::string entry : entries) {
    for (const std::string origin : {"$ORIGIN", "${ORIGIN}"}) {
      if (entry.starts_with(origin)) entry = library.parent_path().string() + entry.substr(origin.size());
    }
    folders.push_back({entry, "the run path of " + library.string()});
  }
  return folders;
}

ProcessImage::ProcessImage(const Installation& installation)
    : m_installation(installation), m_interpreters_folder(conda_library_folder(installation)) {
  const std::optional<fs::path> torch = find_module(installation, "torch");
  m_torch_preloads_wheels =
      torch && mentions(installation.package_tree, *torch / "__init__.py", "preloading nvjitlink");
}

std::optional<fs::path> ProcessImage::in_run_path(const fs::path& asker, const ElfFile& elf,
                                                  const std::string& soname) const {
  for (const LoaderFolder& folder : run_path_of(asker, elf.run_path)) {
    if (auto file = m_installation.package_tree.resolve(folder.path / soname)) return file;
  }
  return std::nullopt;
}

std::optional<ProcessImage::Loaded> ProcessImage::find(const fs::path& asker, const ElfFile& elf,
                                                       const std::string& soname) const {
  const Tree& packages = m_installation.package_tree;
  const std::optional<LoadedLibrary> system = resolve_library(m_installation, soname);
  const std::optional<fs::path> own = in_run_path(asker, elf, soname);
  const bool is_forced = system && (system->source == "LD_PRELOAD" || (system->source == "LD_LIBRARY_PATH" &&
                                                                       own && !elf.run_path_comes_first));
  if (own && !is_forced) return Loaded{{&packages, *own}};
  const std::optional<fs::path> condas =
      m_interpreters_folder ? packages.resolve(*m_interpreters_folder / soname) : std::nullopt;
  if (condas && !is_forced) return Loaded{{&packages, *condas}};
  return system ? std::optional(Loaded{{&m_installation.tree, system->file}, system->source}) : std::nullopt;
}

// Many hosts have a toolkit on LD_LIBRARY_PATH and come to no harm, so it takes a symbol that only `own` has.
void ProcessImage::add_hidden(const fs::path& asker, const fs::path& own, const Loaded& used,
                              Json& faults) const {
  const Tree& packages = m_installation.package_tree;
  std::set<std::string, std::less<>> wanted;
  std::string symbol;
  try {
    visit_symbols(bytes_of(packages, asker), [&](std::string_view name, bool is_defined) {
      if (!is_defined) wanted.emplace(name);
    });
    visit_symbols(bytes_of(*used.file.tree, used.file.path), [&](std::string_view name, bool is_defined) {
      if (is_defined) wanted.erase(std::string(name));
    });
    visit_symbols(bytes_of(packages, own), [&](std::string_view name, bool is_defined) {
      if (is_defined && wanted.contains(name)) symbol = name;
    });
  } catch (const Unreadable&) {
    return;
  }
  if (!symbol.empty())
    faults.emplace("hidden_library", Json{{"library", asker},
                                          {"symbol", symbol},
                                          {"own", own},
                                          {"used", used.file.path},
                                          {"source", used.source}});
}

Json ProcessImage::load(const std::vector<fs::path>& libraries) {
  constexpr size_t kMostLoaded = 1000;
  const Tree& packages = m_installation.package_tree;
  Json faults = Json::object();
  // The loader goes breadth first. The system's libraries are taken to suit each other, and are not followed.
  for (std::deque<fs::path> askers(libraries.begin(), libraries.end()); !askers.empty(); askers.pop_front()) {
    const fs::path asker = askers.front();
    const ElfFile elf = read_or_empty(read_elf, packages, asker);
    SymbolVersions versions = read_or_empty(read_symbol_versions, packages, asker);
    for (const std::string& soname : elf.needed) {
      if (!m_loaded.contains(soname)) {
        std::optional<Loaded> found = find(asker, elf, soname);
        if (!found && comes_from_the_system(soname) && contains(libraries, asker))
          faults.emplace("lacks_library", Json{{"library", asker}, {"needs", soname}});
        if (!found || m_loaded.size() == kMostLoaded) continue;
        found->versions = read_or_empty(read_symbol_versions, *found->file.tree, found->file.path).defined;
        const std::optional<fs::path> own = in_run_path(asker, elf, soname);
        const bool is_repaired =
            m_torch_preloads_wheels && matches_any({"libnvJitLink*", "libnvrtc*"}, soname);
        if (own && *own != found->file.path && !is_repaired) add_hidden(asker, *own, *found, faults);
        if (found->source.empty()) askers.push_back(found->file.path);
        m_loaded.emplace(soname, *found);
      }
      // A library with no versions at all is let through with a warning.
      const Loaded& provider = m_loaded.at(soname);
      for (const std::string& version : versions.needed[soname]) {
        if (!provider.versions.empty() && !provider.versions.contains(version))
          faults.emplace("lacks_version",
                         Json{{"library", asker}, {"version", version}, {"provider", provider.file.path}});
      }
    }
  }
  return faults;
}

}  // namespace fmoe
