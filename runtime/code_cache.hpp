#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>

namespace fmoe {

// The code stored under `key`, else the result of `build`, which is then stored. Entries carry a checksum:
// a damaged one is rebuilt, and a cache that cannot be written is ignored.
std::string cached_code(const std::filesystem::path& directory, const std::string& key,
                        const std::function<std::string()>& build);

// Makes `directory` hold the cached code that has these hashes, and no other, so that it outlasts the cache.
// A hash that the cache lacks is of embedded code. Throws UsageError when it cannot write.
void keep_code(std::set<std::string> hashes, const std::filesystem::path& cache,
               const std::filesystem::path& directory);

// Nothing when it is absent or damaged.
std::optional<std::string> kept_code(const std::filesystem::path& directory, const std::string& hash);

}  // namespace fmoe
