#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace fmoe::models {

// The snapshot of "owner/name" or "owner/name@revision" in Hugging Face's local cache. Nothing is downloaded.
// Nothing if the text is no Hub id or the cache lacks it. Throws UsageError if the revision is unclear.
std::optional<std::filesystem::path> cached_snapshot(const std::string& id);

std::filesystem::path hub_cache();

}  // namespace fmoe::models
