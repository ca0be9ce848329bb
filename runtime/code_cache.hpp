#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace fmoe {

// The code stored under `key`, else the result of `build`, which is then stored. Entries carry a checksum:
// a damaged one is rebuilt, and a cache that cannot be written is ignored.
std::string cached_code(const std::filesystem::path& directory, const std::string& key,
                        const std::function<std::string()>& build);

}  // namespace fmoe
