#include "probes/facts/loading.hpp"

#include <deque>

#include "core/text.hpp"
#include "probes/facts/environment.hpp"
#include "probes/facts/facts.hpp"
#include "probes/facts/gpu_library.hpp"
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
bool comes_only_from_the_system(const std::string& soname) {
  return matches_any(
      {"libnuma.so*", "libibverbs.so*", "libmlx5.so*", "librdmacm.so*", "libhwloc.so*", "libmpi*.so*"},
      soname);
}

// The vendors' libraries that come in wheels or toolkits. The driver's have rules of their own.
bool is_vendors_library(const std::string& soname) {
  return matches_any({"libcublas*",    "libcudnn*",     "libcufft*",     "libcufile*",  "libcupti*",
                      "libcurand*",    "libcusolver*",  "libcusparse*",  "libnccl*",    "libnvshmem*",
                      "libnvJitLink*", "librccl*",      "libMIOpen*",    "libhipblas*", "libhipfft*",
                      "libhiprand*",   "libhipsolver*", "libhipsparse*", "librocblas*", "librocsolver*"},
                     soname);
}

// A package's lesser libraries may never be loaded, and torch brings the runtime in for all the others.
bool is_surely_needed(const fs::path& asker, const std::string& soname, bool is_torch) {
  if (matches_any({"libcudart.so*", "libnvrtc.so*"}, soname)) return is_torch;
  return is_vendors_library(soname) && (is_torch || is_principal(asker));
}

// A system's libraries have a number after ".so". Python cannot start without glibc, and the drivers' and the
// vendors' libraries have rules of their own.
bool may_come_from_the_system(const std::string& soname) {
  return glob_match("lib*.so.[0-9]*", soname) && !is_vendors_library(soname) &&
         !matches_any(
             {"lib[cm].so*", "libdl.so*", "librt.so*", "libpthread.so*", "libutil.so*", "libpython*",
              "libcuda*", "libnv*", "libamd*", "libhip*", "libhsa*", "libroc*", "libvulkan*", "libOpenCL*"},
             soname);
}

// A package may preload a library of its own from any place.
bool is_in_some_wheel(const Installation& installation, const std::string& soname) {
  const Tree unrecorded(installation.package_tree.outside("/"));
  return std::ranges::any_of(all_distributions(installation), [&](const NamedDistribution& one) {
    return mentions(unrecorded, one.second.metadata.parent_path() / "RECORD", "/" + soname);
  });
}

// The distribution whose RECORD lists that file, as "name==version". It is read through a tree of its own, so
// that a snapshot does not name the user's other packages.
std::optional<std::string> installer_of(const Installation& installation, const fs::path& file) {
  const Tree tree(installation.package_tree.outside("/"));
  for (const auto& [name, copy] : all_distributions(installation)) {
    const fs::path folder = copy.metadata.parent_path();
    const fs::path listed =
        tree.resolve(file).value_or(file).lexically_relative(tree.resolve(folder / "..").value_or("/"));
    if (!copy.version.empty() && mentions(tree, folder / "RECORD", listed.string() + ","))
      return name + "==" + copy.version;
  }
  return std::nullopt;
}

// Where packages look for a vendor's library that the loader would not find.
std::vector<Place> vendors_folders(const Installation& installation) {
  const Tree& tree = installation.package_tree;
  std::vector<Place> folders = cuda_folders(installation);
  std::ranges::copy(rocm_folders(installation), std::back_inserter(folders));
  for (const fs::path site : installation.python_path) {
    for (const fs::path& wheel : tree.list(site / "nvidia")) folders.push_back({&tree, wheel / "lib"});
    folders.push_back({&tree, site / "cusparselt/lib"});
  }
  return folders;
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
    : m_installation(installation),
      m_interpreters_folder(conda_library_folder(installation)),
      m_vendors_folders(vendors_folders(installation)) {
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
  if (!system) return std::nullopt;
  const fs::path entry = system->source == "LD_PRELOAD" ? system->path : system->path.parent_path();
  return Loaded{{&m_installation.tree, system->file}, system->source, entry};
}

bool ProcessImage::may_be_preloaded(const std::string& soname) const {
  return std::ranges::any_of(m_vendors_folders,
                             [&](const Place& folder) { return folder.tree->exists(folder.path / soname); });
}

// For a library that the loader does not find.
bool ProcessImage::is_owed_by_the_system(const std::string& soname, bool is_linked_by_package,
                                         const std::vector<LoaderFolder>& inherited_run_path) const {
  const auto has_it = [&](const LoaderFolder& folder) {
    return m_installation.package_tree.exists(folder.path / soname);
  };
  if (m_loaded.contains(soname) || std::ranges::any_of(inherited_run_path, has_it)) return false;
  if (is_linked_by_package && comes_only_from_the_system(soname)) return true;
  // A copy of a host that leaves out glibc says nothing about the compiler's runtime.
  if (matches_any({"libstdc++.so*", "libgcc_s.so*"}, soname) && !resolve_library(m_installation, "libc.so.6"))
    return false;
  return may_come_from_the_system(soname) && !may_be_preloaded(soname) &&
         !is_in_some_wheel(m_installation, soname);
}

// The remedy depends on who supplied the provider, and on whether the system's own copy would do.
Json ProcessImage::version_fault(const fs::path& asker, const std::string& soname,
                                 const std::string& version) const {
  const Loaded& provider = m_loaded.at(soname);
  Json fault = {{"library", asker}, {"version", version}, {"provider", provider.file.path}};
  if (provider.source.empty()) {
    const bool is_condas = m_interpreters_folder &&
                           provider.file.tree->resolve(*m_interpreters_folder / soname) == provider.file.path;
    fault["outdated"] = is_condas ? "conda" : "wheel";
    return fault;
  }
  const Tree& tree = m_installation.tree;
  const std::optional<fs::path> systems = systems_own_library(tree, soname);
  if (systems && *systems != provider.file.path)
    fault.update({{"variable", provider.source}, {"entry", provider.entry}});
  if (!systems || !read_or_empty(read_symbol_versions, tree, *systems).defined.contains(version))
    fault["outdated"] = "system";
  return fault;
}

void ProcessImage::add_lacking_version(const fs::path& asker, const std::string& soname,
                                       const std::set<std::string>& needed, Json& faults) {
  const Loaded& provider = m_loaded.at(soname);
  // A library with no versions at all is let through with a warning.
  if (provider.versions.empty()) return;
  for (const std::string& version : needed) {
    if (provider.versions.contains(version) || faults.contains("lacks_version")) continue;
    // One change to a variable mends every package, so only the first reports it.
    const Json fault = version_fault(asker, soname, version);
    if (fault.contains("outdated") || m_blamed_entries.insert(provider.entry).second)
      faults["lacks_version"] = fault;
  }
}

// Many hosts have a toolkit on LD_LIBRARY_PATH and come to no harm, so it takes a symbol that only the hidden
// copy has.
void ProcessImage::add_hidden(const fs::path& asker, const Loaded& used, Json& faults) const {
  const fs::path& own = used.hides;
  if (own.empty() || faults.contains("hidden_library")) return;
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

Json ProcessImage::load(const std::vector<fs::path>& libraries, bool is_torch) {
  constexpr size_t kMostLoaded = 1000;
  const Tree& packages = m_installation.package_tree;
  Json faults = Json::object();
  std::map<fs::path, std::vector<std::string>> absent;
  std::map<std::string, fs::path> first_asker_of_unfound;
  // The older kind of run path also serves the libraries that its owner brings in.
  std::vector<LoaderFolder> inherited_run_path;
  // The loader goes breadth first. The system's libraries are taken to suit each other, and are not followed.
  for (std::deque<fs::path> askers(libraries.begin(), libraries.end()); !askers.empty(); askers.pop_front()) {
    const fs::path asker = askers.front();
    if (!faults.contains("cut_short") && read_or_empty(ends_inside_a_segment, packages, asker)) {
      faults["cut_short"] = {{"library", asker}};
      set_if_known(faults["cut_short"], "owner", installer_of(m_installation, asker));
    }
    const ElfFile elf = read_or_empty(read_elf, packages, asker);
    if (elf.run_path_comes_first)
      std::ranges::copy(run_path_of(asker, elf.run_path), std::back_inserter(inherited_run_path));
    SymbolVersions versions = read_or_empty(read_symbol_versions, packages, asker);
    for (const std::string& soname : elf.needed) {
      if (!m_loaded.contains(soname)) {
        std::optional<Loaded> found = find(asker, elf, soname);
        if (!found) first_asker_of_unfound.emplace(soname, asker);
        if (!found && is_surely_needed(asker, soname, is_torch) && !may_be_preloaded(soname))
          add_once(absent[asker], soname);
        if (!found || m_loaded.size() == kMostLoaded) continue;
        found->versions = read_or_empty(read_symbol_versions, *found->file.tree, found->file.path).defined;
        const std::optional<fs::path> own = in_run_path(asker, elf, soname);
        const bool is_repaired =
            m_torch_preloads_wheels && matches_any({"libnvJitLink*", "libnvrtc*"}, soname);
        if (own && *own != found->file.path && !is_repaired) found->hides = *own;
        // The driver's library has rules of its own, wherever it is found.
        if (found->source.empty() && soname != "libcuda.so.1") askers.push_back(found->file.path);
        m_loaded.emplace(soname, *found);
      }
      add_hidden(asker, m_loaded.at(soname), faults);
      add_lacking_version(asker, soname, versions.needed[soname], faults);
    }
  }
  for (const auto& [soname, asker] : first_asker_of_unfound) {
    if (is_owed_by_the_system(soname, contains(libraries, asker), inherited_run_path))
      faults.emplace("lacks_library", Json{{"library", asker}, {"needs", soname}});
  }
  for (const auto& [asker, sonames] : absent)
    faults.emplace("lacks_gpu_library", Json{{"library", asker}, {"needs", join(sonames, ", ")}});
  return faults;
}

}  // namespace fmoe
