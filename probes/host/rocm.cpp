#include "probes/host/rocm.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/host/libraries.hpp"

namespace fmoe {
namespace {

std::string stated_rocm_version(const Tree& tree, const fs::path& libraries) {
  const fs::path root = libraries.parent_path();
  for (const fs::path& file : {root / ".info/version", root / "core/.info/version"}) {
    const std::optional<std::string> text = tree.read(file);
    if (text && Version::parse(*text)) return one_line(text->substr(0, 40));
    if (text) tree.mark_unknown(file, "not a version");
  }
  // Fedora has no such file. librocm-core.so.1.0.70101 is 7.1.1.
  for (const fs::path& core : tree.list(libraries, "librocm-core.so.1.0.*")) {
    if (const auto number = leading_integer(core.extension().string().substr(1)))
      return fmt::format("{}.{}.{}", *number / 10000, *number / 100 % 100, *number % 100);
  }
  return "";
}

}  // namespace

HipInstallation find_hip(const Installation& installation) {
  std::vector<Place> folders = rocm_folders(installation);
  std::optional<Place> runtime = best_library(folders, "libamdhip64.so*");
  if (const auto chosen = chosen_library(installation, "FMOE_HIP"))
    runtime = chosen->empty() ? std::nullopt : std::optional(Place{&installation.tree, chosen->front()});
  HipInstallation hip;
  if (runtime) {
    hip = {runtime->path, {}, stated_rocm_version(*runtime->tree, runtime->path.parent_path())};
    // Another release's hipRTC would bind to this runtime's comgr, so only its neighbour will do.
    folders = {{runtime->tree, runtime->path.parent_path()}};
  }
  if (const auto compiler = best_library(folders, "libhiprtc.so*")) hip.compilers = {compiler->path};
  hip.compilers = chosen_library(installation, "FMOE_HIPRTC").value_or(hip.compilers);
  if (!runtime) hip.rocm_version = stated_rocm_version(installation.tree, "/opt/rocm/lib");
  return hip;
}

std::string rocm_version_of_hip(const std::string& hip_version) {
  const std::optional<Version> hip = Version::parse(hip_version);
  if (!hip) return "";
  return hip->part(0) == 7 && hip->part(1) >= 15 ? fmt::format("10.{}", hip->part(1) - 15)
                                                 : fmt::format("{}.{}", hip->part(0), hip->part(1));
}

}  // namespace fmoe
