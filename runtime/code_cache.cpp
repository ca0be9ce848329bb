#include "runtime/code_cache.hpp"

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/hash.hpp"

namespace fmoe {

std::string cached_code(const fs::path& directory, const std::string& key,
                        const std::function<std::string()>& build) {
  if (directory.empty()) return build();
  const std::string name = digest(key);
  const fs::path path = directory / (name + ".code");
  // The name is part of the checksum, so that an entry copied over another is damage too.
  const auto checksum = [&](const std::string& code) { return digest(name + code); };
  if (const auto entry = try_read_file(path); entry && entry->size() > name.size()) {
    std::string code = entry->substr(name.size());
    if (entry->starts_with(checksum(code))) return code;
  }
  std::string code = build();
  try {
    std::error_code ignored;
    if (!fs::is_regular_file(path, ignored)) fs::remove(path, ignored);
    write_file(path, checksum(code) + code);
  } catch (const UsageError&) {
    // The next run compiles again.
  }
  return code;
}

}  // namespace fmoe
