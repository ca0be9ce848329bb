// The native code of each GPU package: what it needs, and whether it has code for this host's GPUs.

#include <climits>

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/driver_library.hpp"
#include "probes/facts/extension_code.hpp"
#include "probes/facts/facts.hpp"
#include "probes/facts/gpu_library.hpp"
#include "probes/facts/loading.hpp"
#include "probes/facts/package_libraries.hpp"
#include "probes/facts/torch_symbols.hpp"
#include "probes/host/libraries.hpp"
#include "probes/host/site_packages.hpp"
#include "spec/packages.hpp"

namespace fmoe {
namespace {

// A kernel cache can hold thousands.
constexpr size_t kMostLibraries = 300;
constexpr size_t kListedLibraries = 24;

class NeedsReader {
 public:
  explicit NeedsReader(const Installation& installation)
      : m_installation(installation), m_folders(cuda_folders(installation)) {
    std::ranges::copy(rocm_folders(installation), std::back_inserter(m_folders));
  }

  void add_facts(const GpuLibraries& libraries, Json& facts) {
    std::set<int> cuda_majors;
    for (const GpuLibrary& library : libraries) {
      for (const std::string& soname : library.needed) {
        if (soname.starts_with("libcudart.so."))
          cuda_majors.insert(Version::parse(soname.substr(13)).value_or(Version()).part(0));
        if (soname == "libcuda.so.1") {
          add_own_driver(library, facts);
        } else if (const std::string other = other_version_of(library, soname); !other.empty()) {
          facts["unmet"] = {{"library", library.path}, {"needs", soname}, {"found", other}};
        }
      }
    }
    // A package with a build for each picks one.
    if (cuda_majors.size() == 1) facts["cuda_major"] = *cuda_majors.begin();
  }

 private:
  void add_own_driver(const GpuLibrary& library, Json& facts) const {
    if (library.run_path.empty()) return;
    const auto driver =
        resolve_library(m_installation, "libcuda.so.1", run_path_of(library.path, library.run_path),
                        library.run_path_comes_first);
    if (driver && driver->source.starts_with("the run path")) facts["libcuda"] = libcuda_facts(*driver);
  }

  // Packages preload libraries from places of their own, so one that is nowhere to be seen proves nothing.
  // One that is there only in another major version does.
  std::string other_version_of(const GpuLibrary& library, const std::string& soname) {
    const size_t suffix = soname.find(".so.");
    if (suffix == std::string::npos) return "";
    const auto [entry, is_new] = m_others.emplace(soname, "");
    if (is_new && !best_library(m_folders, glob_escape(soname)) && !resolve_library(m_installation, soname)) {
      if (const auto other = best_library(m_folders, glob_escape(soname.substr(0, suffix)) + ".so.*"))
        entry->second = other->path;
    }
    const bool is_beside =
        !entry->second.empty() &&
        std::ranges::any_of(run_path_of(library.path, library.run_path), [&](const LoaderFolder& folder) {
          return m_installation.package_tree.exists(folder.path / soname);
        });
    return is_beside ? "" : entry->second;
  }

  const Installation& m_installation;
  std::vector<Place> m_folders;
  std::map<std::string, std::string> m_others;
};

// Who installed it, which is the name that pip needs.
Json identity_of(const std::string& package, const Json& distributions) {
  std::vector<std::string> owners;
  for (const auto& [name, distribution] : distributions.items()) {
    if (contains(distribution.value("modules", Json::array()), Json(package))) owners.push_back(name);
  }
  for (const Package& known : known_packages()) {
    if (owners.empty() && known.module == package && distributions.contains(known.name))
      owners.push_back(known.name);
  }
  return {{"package", package},
          {"distribution", owners.empty() ? package : owners.front()},
          {"owners", join(owners, " ")},
          {"owner_count", owners.size()},
          // Engines install these everywhere, and use them only on the GPUs that they are for.
          {"optional", matches_any({"deep_ep", "deep_gemm", "aiter", "mori"}, package)}};
}

}  // namespace

Json extension_facts(const Installation& installation, const Json& facts) {
  const Tree& tree = installation.package_tree;
  NeedsReader needs(installation);
  const std::optional<fs::path> torch = find_module(installation, "torch", "version.py");
  Json extensions = Json::array();
  ProcessImage process(installation);
  const auto load = [&](const std::string& package, const fs::path& folder, std::vector<fs::path> files) {
    std::ranges::copy(startup_libraries(tree, package, folder), std::back_inserter(files));
    const Json faults = kept_whole(installation, "loading " + folder.string(),
                                   [&] { return process.load(files, package == "torch"); });
    return faults.is_null() ? Json::object() : faults;
  };
  if (torch) load("torch", *torch, kernel_libraries(tree, "torch", *torch));
  for (const auto& [package, folder] : native_packages(installation)) {
    std::vector<fs::path> files = kernel_libraries(tree, package, folder);
    bool is_all =
        tree.remember("libraries in " + folder.string(), [&] { return files.size(); }) <= kMostLibraries;
    files.resize(std::min(files.size(), kMostLibraries));
    Json extension = identity_of(package, facts["packages"]);
    extension["libraries"] = Json::array();
    GpuLibraries libraries;
    std::set<std::string> vendors;
    int lowest_level = INT_MAX;
    for (const fs::path& file : files) {
      const std::optional<GpuLibrary> library = read_gpu_library(tree, file);
      is_all = is_all && library;
      // A package with a build for each level picks one.
      lowest_level = std::min(lowest_level, library ? library->x86_level : 0);
      if (!library || library->vendor().empty()) continue;
      vendors.insert(libraries.emplace_back(*library).vendor());
      if (libraries.size() <= kListedLibraries)
        extension["libraries"].push_back(
            {{"path", file}, {"needs", library->needed}, {"targets", describe_targets({*library})}});
    }
    if (files.empty() && startup_libraries(tree, package, folder).empty()) continue;
    extension["vendor"] = vendors.size() == 1 ? *vendors.begin() : "none";
    // What is never loaded has no faults.
    if (is_passed_over(installation, package)) {
      extension["passed_over"] = true;
      extensions.push_back(extension);
      continue;
    }
    extension["x86_level"] = files.empty() ? 0 : lowest_level;
    if (vendors.size() == 1) add_code_facts(tree, libraries, is_all, facts, extension);
    needs.add_facts(libraries, extension);
    extension.update(load(package, folder, files));
    if (const Json missing =
            torch && package != "torch" ? missing_torch_symbol(tree, *torch, libraries, files) : Json();
        !missing.is_null())
      extension["torch_lacks"] = missing;
    extensions.push_back(extension);
  }
  return extensions;
}

}  // namespace fmoe
