#include "probes/libraries.hpp"

#include "core/environment.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

void read_loader_config(const fs::path& root, const fs::path& file, std::vector<fs::path>& seen,
                        std::vector<fs::path>& directories) {
  std::error_code error;
  const fs::path real = fs::canonical(file, error);
  if (error || contains(seen, real)) return;
  seen.push_back(real);
  for (const std::string& raw : split(try_read_file(file).value_or(""), '\n')) {
    const std::string line = trim(raw.substr(0, raw.find('#')));
    if (line.starts_with('/')) directories.push_back(root / fs::path(line).relative_path());
    if (!line.starts_with("include")) continue;
    const fs::path pattern = trim(line.substr(std::string_view("include").size()));
    const fs::path full =
        pattern.is_absolute() ? root / pattern.relative_path() : file.parent_path() / pattern;
    for (const fs::path& next : list_directory(full.parent_path(), full.filename().string())) {
      read_loader_config(root, next, seen, directories);
    }
  }
}

}  // namespace

std::vector<fs::path> loader_directories(const fs::path& root) {
  std::vector<fs::path> directories;
  for (const std::string& entry : split(variable("LD_LIBRARY_PATH").value_or(""), ':'))
    directories.emplace_back(entry);
  std::vector<fs::path> seen;
  read_loader_config(root, root / "etc/ld.so.conf", seen, directories);
  for (const char* entry :
       {"usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "usr/lib64", "usr/lib", "lib64", "lib"}) {
    directories.push_back(root / entry);
  }
  return directories;
}

std::vector<std::string> find_libraries(const std::vector<fs::path>& directories, std::string_view pattern) {
  std::vector<fs::path> searched;
  std::vector<std::string> found;
  for (const fs::path& directory : directories) {
    std::error_code error;
    const fs::path real_directory = fs::canonical(directory, error);
    if (error || contains(searched, real_directory)) continue;
    searched.push_back(real_directory);
    for (const fs::path& file : list_directory(directory, pattern)) {
      const fs::path real = fs::canonical(file, error);
      if (!error) add_once(found, real.string());
    }
  }
  return found;
}

std::optional<std::vector<std::string>> chosen_library(const std::string& name) {
  const auto chosen = variable(name);
  if (!chosen) return std::nullopt;
  if (*chosen == "none") return std::vector<std::string>{};
  std::error_code error;
  if (!fs::is_regular_file(*chosen, error))
    throw UsageError(name + "=" + *chosen + " is neither a file nor 'none'");
  return std::vector<std::string>{fs::canonical(*chosen)};
}

std::vector<std::string> find_nvrtc(const fs::path& root, const std::vector<std::string>& python_path) {
  if (const auto chosen = chosen_library("FMOE_NVRTC")) return *chosen;
  std::vector<fs::path> directories;
  for (const fs::path site : python_path) {
    for (const fs::path& wheel : list_directory(site / "nvidia", "cu*")) directories.push_back(wheel / "lib");
    // In a conda environment, site-packages is two levels below the libraries.
    if (site.filename() == "site-packages") directories.push_back(site.parent_path().parent_path());
  }
  std::vector<fs::path> toolkits;
  for (const char* name : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (const auto value = variable(name)) toolkits.emplace_back(*value);
  }
  const auto add_toolkits = [&] {
    for (const fs::path& toolkit : toolkits)
      directories.insert(directories.end(), {toolkit / "lib64", toolkit / "lib"});
  };
  add_toolkits();
  std::ranges::copy(loader_directories(root), std::back_inserter(directories));
  toolkits = list_directory(root / "usr/local", "cuda*");
  toolkits.push_back(root / "opt/cuda");
  add_toolkits();
  return find_libraries(directories, "libnvrtc.so.[0-9]*");
}

}  // namespace fmoe
