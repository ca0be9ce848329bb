#include "probes/facts/package_libraries.hpp"

#include "core/text.hpp"
#include "probes/facts/gpu_library.hpp"
#include "probes/host/site_packages.hpp"
#include "spec/packages.hpp"

namespace fmoe {

std::map<std::string, fs::path> native_packages(const Installation& installation) {
  std::map<std::string, fs::path> packages;
  for (const Package& known : known_packages()) {
    if (contains(known.gpu_code, '*')) {
      for (const std::string& site : installation.python_path) {
        for (const fs::path& folder : installation.package_tree.list(site, known.gpu_code)) {
          if (!folder.has_extension()) packages.emplace(folder.filename(), folder);
        }
      }
    } else if (const std::string& module = known.gpu_code.empty() ? known.module : known.gpu_code;
               !module.empty()) {
      // Python takes a folder with no __init__.py only when the whole path has no other.
      std::optional<fs::path> folder = find_module(installation, module);
      if (!folder) folder = find_module(installation, module, ".");
      if (folder) packages.emplace(module, *folder);
    }
  }
  return packages;
}

// Links to folders are not followed, so it ends.
std::vector<fs::path> kernel_libraries(const Tree& tree, const std::string& package, const fs::path& folder) {
  const auto only_loads = [&](const Package& known) {
    return known.module == package && known.gpu_code.empty();
  };
  if (std::ranges::any_of(known_packages(), only_loads)) return {};
  if (package == "torch") {
    std::vector<fs::path> found = tree.list(folder / "lib", "libtorch_*.so");
    std::erase_if(found, std::not_fn(is_principal));
    return found;
  }
  constexpr size_t kMostEntries = 20'000;
  const fs::path top = tree.outside(tree.resolve(folder).value_or(folder));
  std::vector<fs::path> found;
  std::error_code error;
  size_t entries = 0;
  for (fs::recursive_directory_iterator it(top, fs::directory_options::skip_permission_denied, error), end;
       !error && it != end && ++entries < kMostEntries; it.increment(error)) {
    const std::string name = it->path().filename();
    if (it.depth() >= 3 ||
        matches_any({"__pycache__", "include", "csrc", "3rdparty", "configs", "models"}, name))
      it.disable_recursion_pending();
    if (name.ends_with(".so")) found.push_back(folder / it->path().lexically_relative(top));
  }
  for (const Package& known : known_packages()) {
    if (package == known.gpu_code && !known.loose_code.empty())
      std::ranges::copy(tree.list(folder.parent_path(), known.loose_code), std::back_inserter(found));
  }
  // Conda's takes its kernels from the environment's lib folder.
  if (package == "llama_cpp" && found.empty())
    found = tree.list((folder / "../../..").lexically_normal(), "libggml*.so");
  std::ranges::sort(found, {}, [](const fs::path& path) { return std::pair(!is_principal(path), path); });
  return found;
}

std::vector<fs::path> startup_libraries(const Tree& tree, const std::string& package,
                                        const fs::path& folder) {
  std::vector<fs::path> found;
  for (const Package& known : known_packages()) {
    if (known.module != package) continue;
    for (const std::string& glob : known.loaded_code) {
      const fs::path pattern = folder / glob;
      std::ranges::copy(tree.list(pattern.parent_path(), pattern.filename().string()),
                        std::back_inserter(found));
    }
  }
  return found;
}

}  // namespace fmoe
