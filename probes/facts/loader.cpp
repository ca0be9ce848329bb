#include "probes/facts/loader.hpp"

#include <cstring>

#include "core/text.hpp"

namespace fmoe {
namespace {

using Folders = std::vector<std::pair<fs::path, std::string>>;

void add_configured(const Tree& tree, const fs::path& file, std::set<fs::path>& seen, Folders& folders) {
  if (!seen.insert(tree.resolve(file).value_or("")).second) return;
  for (const std::string& raw : split(tree.read(file).value_or(""), '\n')) {
    const std::string line = trim(raw.substr(0, raw.find('#')));
    if (line.starts_with('/')) folders.emplace_back(line, file);
    if (!line.starts_with("include")) continue;
    const fs::path pattern = file.parent_path() / trim(line.substr(std::strlen("include")));
    std::vector<fs::path> included = tree.list(pattern.parent_path(), pattern.filename().string());
    std::ranges::sort(included);
    for (const fs::path& next : included) add_configured(tree, next, seen, folders);
  }
}

}  // namespace

std::optional<std::string> look_up_in_cache(std::string_view cache, std::string_view soname) {
  constexpr size_t kHeaderBytes = 48;
  constexpr size_t kEntryBytes = 24;
  // An older table may come first.
  cache.remove_prefix(std::min(cache.find("glibc-ld.so.cache1.1"), cache.size()));
  const auto word = [&](size_t offset) {
    uint32_t value = 0;
    std::memcpy(&value, cache.data() + offset, sizeof value);
    return value;
  };
  const auto text = [&](size_t offset) {
    return offset < cache.size() ? cache.substr(offset, cache.find('\0', offset) - offset) : "";
  };
  const size_t count = cache.size() < kHeaderBytes
                           ? 0
                           : std::min<size_t>(word(20), (cache.size() - kHeaderBytes) / kEntryBytes);
  for (size_t at = kHeaderBytes; at < kHeaderBytes + count * kEntryBytes; at += kEntryBytes) {
    // The second byte of the flags names the ABI: x86-64, or aarch64.
    const uint32_t abi = word(at) >> 8 & 0xFF;
    if ((abi == 3 || abi == 10) && text(word(at + 4)) == soname) return std::string(text(word(at + 8)));
  }
  return std::nullopt;
}

std::optional<LoadedLibrary> resolve_library(const Installation& installation, const std::string& soname) {
  const Tree& tree = installation.tree;
  Folders folders;
  for (const std::string& entry : split(installation.variable("LD_LIBRARY_PATH").value_or(""), ':'))
    folders.emplace_back(entry, "LD_LIBRARY_PATH");
  Folders configured;
  std::set<fs::path> seen;
  add_configured(tree, "/etc/ld.so.conf", seen, configured);
  if (const auto cache = tree.read("/etc/ld.so.cache")) {
    const fs::path folder = fs::path(look_up_in_cache(*cache, soname).value_or("")).parent_path();
    const auto origin =
        std::ranges::find_if(configured, [&](const auto& entry) { return entry.first / "" == folder / ""; });
    if (!folder.empty())
      folders.emplace_back(folder, origin == configured.end() ? "/etc/ld.so.cache" : origin->second);
  } else {
    folders.insert(folders.end(), configured.begin(), configured.end());
  }
  for (const char* folder : {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64",
                             "/lib64", "/usr/lib", "/lib"}) {
    folders.emplace_back(folder, "the loader's defaults");
  }
  for (const auto& [folder, source] : folders) {
    if (const auto file = tree.resolve(folder / soname)) return LoadedLibrary{folder / soname, *file, source};
  }
  return std::nullopt;
}

}  // namespace fmoe
