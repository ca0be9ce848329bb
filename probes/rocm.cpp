#include "probes/rocm.hpp"

#include <fmt/format.h>

#include "core/environment.hpp"
#include "core/text.hpp"
#include "probes/libraries.hpp"

namespace fmoe {
namespace {

std::vector<int> numbers_in(const std::string& text) {
  std::vector<int> numbers;
  for (const char* at = text.c_str(); *at != '\0'; ++at) {
    if (std::isdigit(static_cast<unsigned char>(*at)) == 0) continue;
    char* end = nullptr;
    numbers.push_back(static_cast<int>(std::strtol(at, &end, 10)));
    at = end - 1;
  }
  return numbers;
}

// The unversioned one is the administrator's choice. Then the newest.
std::vector<fs::path> installations(const fs::path& parent, std::string_view pattern) {
  std::vector<fs::path> found = list_directory(parent, pattern);
  std::ranges::stable_sort(found, std::greater(), [](const fs::path& path) {
    const std::vector<int> numbers = numbers_in(path.filename());
    return std::pair(numbers.empty(), numbers);
  });
  return found;
}

std::vector<fs::path> search_path(const fs::path& root, const std::vector<std::string>& python_path) {
  std::vector<fs::path> directories;
  const auto add_toolkit = [&](const fs::path& toolkit) {
    directories.insert(directories.end(), {toolkit / "lib", toolkit / "lib64"});
    for (const fs::path& core : installations(toolkit, "core*")) directories.push_back(core / "lib");
  };
  for (const fs::path site : python_path) {
    directories.push_back(site / "torch/lib");
    add_toolkit(site / "_rocm_sdk_core");
    // In a conda environment, site-packages is two levels below the libraries.
    if (site.filename() == "site-packages") directories.push_back(site.parent_path().parent_path());
  }
  for (const char* name : {"ROCM_PATH", "ROCM_HOME", "HIP_PATH", "CONDA_PREFIX"}) {
    if (const auto value = variable(name)) add_toolkit(*value);
  }
  std::ranges::copy(loader_directories(root), std::back_inserter(directories));
  for (const fs::path& toolkit : installations(root / "opt", "rocm*")) add_toolkit(toolkit);
  return directories;
}

// The newest in the first folder that has any.
std::vector<std::string> best_library(const std::vector<fs::path>& directories, std::string_view pattern) {
  for (const fs::path& directory : directories) {
    const std::vector<std::string> found = find_libraries({directory}, pattern);
    if (!found.empty())
      return {std::ranges::max(found, {}, [](const fs::path& path) { return numbers_in(path.filename()); })};
  }
  return {};
}

}  // namespace

HipInstallation find_hip(const fs::path& root, const std::vector<std::string>& python_path) {
  const std::vector<fs::path> directories = search_path(root, python_path);
  const std::vector<std::string> runtimes =
      chosen_library("FMOE_HIP").value_or(best_library(directories, "libamdhip64.so*"));
  HipInstallation hip{runtimes.empty() ? "" : runtimes.front()};
  const fs::path folder = fs::path(hip.runtime).parent_path();
  // Another release's hipRTC would bind to this runtime's comgr, so only its neighbour will do.
  const std::vector<std::string> found =
      best_library(hip.runtime.empty() ? directories : std::vector{folder}, "libhiprtc.so*");
  hip.compilers = chosen_library("FMOE_HIPRTC").value_or(found);
  if (hip.runtime.empty()) return hip;
  hip.rocm_version =
      one_line(trim(try_read_file(folder.parent_path() / ".info/version").value_or("")).substr(0, 40));
  return hip;
}

std::string rocm_version_of_hip(const std::string& hip_version) {
  const std::vector<int> numbers = numbers_in(hip_version);
  if (numbers.size() < 2) return "";
  return numbers[0] == 7 && numbers[1] >= 15 ? fmt::format("10.{}", numbers[1] - 15)
                                             : fmt::format("{}.{}", numbers[0], numbers[1]);
}

}  // namespace fmoe
