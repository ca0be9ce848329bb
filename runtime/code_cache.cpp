#include "runtime/code_cache.hpp"

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/hash.hpp"

namespace fmoe {
namespace {

// The name is part of it, so that an entry copied over another is damage too.
std::string entry_checksum(const fs::path& path, const std::string& code) {
  return digest(path.stem().string() + code);
}

std::optional<std::string> read_entry(const fs::path& path) {
  constexpr size_t kChecksumBytes = 32;
  const auto entry = try_read_file(path);
  if (!entry || entry->size() <= kChecksumBytes) return std::nullopt;
  std::string code = entry->substr(kChecksumBytes);
  return entry->starts_with(entry_checksum(path, code)) ? std::optional(std::move(code)) : std::nullopt;
}

}  // namespace

std::string cached_code(const fs::path& directory, const std::string& key,
                        const std::function<std::string()>& build) {
  if (directory.empty()) return build();
  const fs::path path = directory / (digest(key) + ".code");
  if (auto code = read_entry(path)) return std::move(*code);
  std::string code = build();
  try {
    std::error_code ignored;
    if (!fs::is_regular_file(path, ignored)) fs::remove(path, ignored);
    write_file(path, entry_checksum(path, code) + code);
  } catch (const UsageError&) {
    // The next run compiles again.
  }
  return code;
}

void keep_code(std::set<std::string> hashes, const fs::path& cache, const fs::path& directory) {
  std::error_code ignored;
  for (const fs::path& path : list_directory(directory)) {
    if (!kept_code(directory, path.filename()) || hashes.erase(path.filename()) == 0)
      fs::remove(path, ignored);
  }
  for (const fs::path& path : list_directory(cache, "*.code")) {
    if (hashes.empty()) return;
    const auto code = read_entry(path);
    if (!code || hashes.erase(digest(*code)) == 0) continue;
    fs::create_directories(directory, ignored);
    write_file(directory / digest(*code), *code);
  }
}

std::optional<std::string> kept_code(const fs::path& directory, const std::string& hash) {
  auto code = try_read_file(directory / hash);
  return code && digest(*code) == hash ? std::move(code) : std::nullopt;
}

}  // namespace fmoe
