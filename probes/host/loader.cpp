#include "probes/host/loader.hpp"

#include "core/text.hpp"
#include "probes/binary/bytes.hpp"

namespace fmoe {
namespace {

using Folders = std::vector<LoaderFolder>;

constexpr const char* kLoaderCache = "/etc/ld.so.cache";

void add_configured(const Tree& tree, const fs::path& file, std::set<fs::path>& seen, Folders& folders) {
  constexpr size_t kMostFiles = 256;
  if (seen.size() > kMostFiles || !seen.insert(tree.resolve(file).value_or("")).second) return;
  for (const std::string& raw : tree.lines(file, "?*")) {
    const std::string line = trim(raw.substr(0, raw.find('#')));
    if (line.starts_with('/')) folders.push_back({line, file});
    if (!line.starts_with("include")) continue;
    const fs::path pattern = file.parent_path() / trim(line.substr(std::strlen("include")));
    std::vector<fs::path> included = tree.list(pattern.parent_path(), pattern.filename().string());
    std::ranges::sort(included);
    for (const fs::path& next : included) add_configured(tree, next, seen, folders);
  }
}

Folders configured_folders(const Tree& tree) {
  Folders folders;
  std::set<fs::path> seen;
  add_configured(tree, "/etc/ld.so.conf", seen, folders);
  return folders;
}

std::vector<std::string> listed_in(const Installation& installation, const char* variable,
                                   char other_separator) {
  std::string list = installation.variable(variable).value_or("");
  std::ranges::replace(list, other_separator, ':');
  return split(list, ':');
}

// A preloaded library answers to its soname, whatever its file is called.
std::optional<LoadedLibrary> preloaded(const Installation& installation, const std::string& soname) {
  const size_t version = soname.find(".so.");
  for (const fs::path entry : listed_in(installation, "LD_PRELOAD", ' ')) {
    const std::string name = entry.filename();
    // The driver's file has the release in place of the soname's number.
    const bool is_it = name == soname || name.starts_with(soname + ".") ||
                       (version != std::string::npos && name == soname.substr(0, version + 3)) ||
                       (soname == "libcuda.so.1" && name.starts_with("libcuda.so."));
    if (!is_it || !entry.is_absolute()) continue;
    if (const auto file = installation.tree.resolve(entry)) return LoadedLibrary{entry, *file, "LD_PRELOAD"};
  }
  return std::nullopt;
}

void add_defaults(Folders& folders) {
  for (const char* folder : {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu",
                             "/lib/x86_64-linux-gnu", "/usr/lib64", "/lib64", "/usr/lib", "/lib"})
    folders.push_back({folder, "the loader's defaults"});
}

Folders between_variable_and_defaults(const Installation& installation, const Folders& middle) {
  Folders folders;
  for (const std::string& entry : listed_in(installation, "LD_LIBRARY_PATH", ';'))
    folders.push_back(
        {installation.tree.is_this_host() ? fs::absolute(entry) : fs::path(entry), "LD_LIBRARY_PATH"});
  folders.insert(folders.end(), middle.begin(), middle.end());
  add_defaults(folders);
  return folders;
}

Folders cached_or_configured(const Tree& tree, const std::string& soname) {
  constexpr size_t kLargestCache = size_t{16} << 20;
  Folders configured = configured_folders(tree);
  const Json cached = tree.summarise(soname.c_str(), kLoaderCache, [&](const fs::path& file) -> Json {
    return look_up_in_cache(FileBytes(file).at(0, kLargestCache), soname).value_or("");
  });
  if (!cached.is_string()) return configured;
  const fs::path folder = fs::path(cached.get<std::string>()).parent_path();
  if (folder.empty()) return {};
  const auto origin = std::ranges::find_if(
      configured, [&](const LoaderFolder& entry) { return entry.path / "" == folder / ""; });
  return {{folder, origin == configured.end() ? kLoaderCache : origin->source}};
}

}  // namespace

std::optional<std::string> look_up_in_cache(std::string_view cache, std::string_view soname) {
  constexpr size_t kHeaderBytes = 48;
  constexpr size_t kEntryBytes = 24;
  // An older table may come first.
  cache.remove_prefix(std::min(cache.find("glibc-ld.so.cache1.1"), cache.size()));
  if (cache.size() < kHeaderBytes) throw Unreadable("not a loader cache");
  const auto text = [&](size_t at) {
    const size_t offset = word_at<uint32_t>(cache, at);
    const std::string_view rest = cache.substr(std::min(offset, cache.size()), 4096);
    return rest.substr(0, rest.find('\0'));
  };
  const size_t count = word_at<uint32_t>(cache, 20);
  for (size_t at = kHeaderBytes; at < kHeaderBytes + count * kEntryBytes; at += kEntryBytes) {
    // The second byte of the flags names the ABI: x86-64, or aarch64.
    const auto abi = word_at<uint8_t>(cache, at + 1);
    if ((abi == 3 || abi == 10) && text(at + 4) == soname) return std::string(text(at + 8));
  }
  return std::nullopt;
}

std::vector<LoaderFolder> loader_folders(const Installation& installation) {
  return between_variable_and_defaults(installation, configured_folders(installation.tree));
}

std::optional<fs::path> systems_own_library(const Tree& tree, const std::string& soname) {
  Folders folders = cached_or_configured(tree, soname);
  add_defaults(folders);
  for (const LoaderFolder& folder : folders) {
    if (auto file = tree.resolve(folder.path / soname)) return file;
  }
  return std::nullopt;
}

std::optional<LoadedLibrary> resolve_library(const Installation& installation, const std::string& soname,
                                             const std::vector<LoaderFolder>& run_path,
                                             bool run_path_comes_first) {
  const Tree& tree = installation.tree;
  if (auto library = preloaded(installation, soname)) return library;
  Folders middle = cached_or_configured(tree, soname);
  if (!run_path_comes_first) middle.insert(middle.begin(), run_path.begin(), run_path.end());
  Folders folders = between_variable_and_defaults(installation, middle);
  if (run_path_comes_first) folders.insert(folders.begin(), run_path.begin(), run_path.end());
  for (const auto& [folder, source] : folders) {
    if (const auto file = tree.resolve(folder / soname)) return LoadedLibrary{folder / soname, *file, source};
  }
  return std::nullopt;
}

}  // namespace fmoe
