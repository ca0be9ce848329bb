#include "spec/models/hub_cache.hpp"

#include <fmt/format.h>

#include "core/environment.hpp"
#include "core/error.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace fmoe::models {

// In huggingface_hub's order.
fs::path hub_cache() {
  const std::string home = variable("HOME").value_or("");
  for (const auto& [name, below] :
       {std::pair("HF_HUB_CACHE", ""), std::pair("HUGGINGFACE_HUB_CACHE", ""), std::pair("HF_HOME", "/hub"),
        std::pair("XDG_CACHE_HOME", "/huggingface/hub")}) {
    if (const auto folder = variable(name))
      return (folder->starts_with("~/") ? home + folder->substr(1) : *folder) + below;
  }
  return home + "/.cache/huggingface/hub";
}

std::optional<fs::path> cached_snapshot(const std::string& id) {
  const size_t at = id.find('@');
  const std::vector<std::string> parts = split(id.substr(0, at), '/');
  if (parts.empty() || parts.size() > 2 || id.starts_with('/') || id.find("..") != std::string::npos)
    return std::nullopt;
  std::error_code ignored;
  const fs::path repository = hub_cache() / ("models--" + join(parts, "--"));
  if (!fs::is_directory(repository, ignored)) return std::nullopt;

  const std::string revision = at == std::string::npos ? "main" : id.substr(at + 1);
  const std::optional<std::string> commit = try_read_file(repository / "refs" / revision);
  const fs::path snapshot = repository / "snapshots" / trim(commit.value_or(revision));
  if (snapshot.has_filename() && fs::is_directory(snapshot, ignored)) return snapshot;
  // A download by commit leaves no refs.
  const std::vector<fs::path> snapshots = list_directory(repository / "snapshots");
  if (at == std::string::npos && !commit && snapshots.size() == 1) return snapshots.front();
  throw UsageError(fmt::format("--model {}: {} has {}, and none is revision {}; name one as {}@COMMIT", id,
                               repository.string(), count_of(snapshots.size(), "snapshot"), revision,
                               join(parts, "/")));
}

}  // namespace fmoe::models
