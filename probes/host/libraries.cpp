#include "probes/host/libraries.hpp"

#include "core/error.hpp"
#include "core/sorting.hpp"
#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/host/loader.hpp"

namespace fmoe {
namespace {

std::optional<Version> version_in_name(const fs::path& path) {
  const std::string name = path.filename();
  const size_t suffix = name.find(".so.");
  const size_t digit = name.find_first_of("0123456789", suffix == std::string::npos ? 0 : suffix);
  return name.ends_with(".so") || digit == std::string::npos ? std::nullopt
                                                             : Version::parse(name.substr(digit));
}

class FolderList {
 public:
  explicit FolderList(const Installation& installation) : m_installation(installation) {}

  void add_toolkit(const Tree& tree, const fs::path& toolkit) {
    folders.insert(folders.end(), {{&tree, toolkit / "lib"}, {&tree, toolkit / "lib64"}});
    for (const fs::path& core : installations(tree, toolkit, "core*"))
      folders.push_back({&tree, core / "lib"});
  }

  // In a conda environment, site-packages is two levels below the libraries.
  void add_conda(const fs::path& site) {
    if (site.filename() == "site-packages")
      folders.push_back({&m_installation.package_tree, site.parent_path().parent_path()});
  }

  void add_system(std::initializer_list<const char*> variables, const fs::path& parent,
                  std::string_view pattern) {
    const Tree& tree = m_installation.tree;
    for (const char* name : variables) {
      if (const std::string value = m_installation.variable(name).value_or(""); !value.empty())
        add_toolkit(tree, value);
    }
    for (const LoaderFolder& folder : loader_folders(m_installation)) folders.push_back({&tree, folder.path});
    for (const fs::path& toolkit : installations(tree, parent, pattern)) add_toolkit(tree, toolkit);
  }

  std::vector<Place> folders;

 private:
  // The unversioned one is the administrator's choice. Then the newest.
  static std::vector<fs::path> installations(const Tree& tree, const fs::path& parent,
                                             std::string_view pattern) {
    std::vector<fs::path> found = tree.list(parent, pattern);
    sort_falling(found, [](const fs::path& path) {
      const std::optional<Version> version = version_in_name(path);
      return std::pair(!version, version);
    });
    return found;
  }

  const Installation& m_installation;
};

}  // namespace

std::vector<Place> cuda_folders(const Installation& installation) {
  FolderList list(installation);
  const Tree& packages = installation.package_tree;
  for (const fs::path site : installation.python_path) {
    std::vector<fs::path> wheels = packages.list(site / "nvidia", "cu*");
    std::ranges::sort(wheels);
    for (const fs::path& wheel : wheels) list.folders.push_back({&packages, wheel / "lib"});
    list.add_conda(site);
  }
  list.add_system({"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}, "/usr/local", "cuda*");
  list.add_toolkit(installation.tree, "/opt/cuda");
  return list.folders;
}

std::vector<Place> rocm_folders(const Installation& installation) {
  FolderList list(installation);
  const Tree& packages = installation.package_tree;
  for (const fs::path site : installation.python_path) {
    list.folders.push_back({&packages, site / "torch/lib"});
    list.add_toolkit(packages, site / "_rocm_sdk_core");
    for (const fs::path& wheel : packages.list(site, "_rocm_sdk_libraries*"))
      list.add_toolkit(packages, wheel);
    list.add_conda(site);
  }
  list.add_system({"ROCM_PATH", "ROCM_HOME", "HIP_PATH", "CONDA_PREFIX"}, "/opt", "rocm*");
  return list.folders;
}

std::vector<std::string> find_libraries(const std::vector<Place>& folders, std::string_view pattern) {
  std::vector<std::string> found;
  for (const auto& [tree, folder] : folders) {
    for (const fs::path& file : tree->list(folder, pattern)) {
      if (const auto real = tree->resolve(file)) add_once(found, real->string());
    }
  }
  return found;
}

std::optional<Place> best_library(const std::vector<Place>& folders, std::string_view pattern) {
  for (const Place& folder : folders) {
    const std::vector<std::string> found = find_libraries({folder}, pattern);
    if (!found.empty()) return Place{folder.tree, std::ranges::max(found, {}, version_in_name)};
  }
  return std::nullopt;
}

std::optional<std::vector<std::string>> chosen_library(const Installation& installation,
                                                       const std::string& name) {
  const std::string chosen = installation.variable(name).value_or("");
  if (chosen.empty() || !installation.tree.is_this_host()) return std::nullopt;
  if (chosen == "none") return std::vector<std::string>{};
  std::error_code error;
  if (!fs::is_regular_file(chosen, error))
    throw UsageError(name + "=" + chosen + " is neither a file nor 'none'");
  return std::vector<std::string>{fs::canonical(chosen)};
}

std::vector<std::string> find_nvrtc(const Installation& installation) {
  if (const auto chosen = chosen_library(installation, "FMOE_NVRTC")) return *chosen;
  return find_libraries(cuda_folders(installation), "libnvrtc.so.[0-9]*");
}

}  // namespace fmoe
