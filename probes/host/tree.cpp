#include "probes/host/tree.hpp"

#include <deque>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "probes/binary/bytes.hpp"

namespace fmoe {
namespace {

constexpr size_t kLongestLine = 4096;
// No list or description that we read is near this size.
constexpr size_t kLargestText = size_t{4} << 20;
// Keys come first in every file that has them, and the kernel takes long over the rest of /proc/cpuinfo.
constexpr size_t kBytesWithFields = 8192;

void keep_line(std::string& kept, const std::string& line) {
  if (("\n" + kept).find("\n" + line + "\n") == std::string::npos) kept += line + "\n";
}

}  // namespace

Tree::Tree(fs::path root) : m_root(std::move(root)) {
  std::error_code error;
  const fs::path file = m_root / kSnapshotFile;
  if (is_this_host() || !fs::exists(file, error)) return;
  m_is_snapshot = true;
  const Json saved = read_json(file);
  try {
    if (saved.at("snapshot_version") != kSnapshotVersion)
      throw UsageError(file.string() + " is of a later format than this release reads");
    m_remembered = saved.at("remembered").get<Json::object_t>();
    saved.at("unknown").get_to(m_unknown);
  } catch (const Json::exception&) {
    throw UsageError(file.string() + " is not as `snapshot` writes it");
  }
}

void Tree::mark_unknown(const fs::path& path, const std::string& reason) const {
  m_unknown.emplace(path.string().substr(0, kLongestLine), reason);
}

const Tree::Entry* Tree::look_at(const fs::path& path) const {
  if (const auto known = m_seen.find(path); known != m_seen.end()) return &known->second;
  std::error_code error;
  Entry entry{fs::symlink_status(outside(path), error).type()};
  if (entry.type == fs::file_type::not_found) return nullptr;
  if (entry.type == fs::file_type::symlink) entry.target = fs::read_symlink(outside(path), error);
  if (!error) return &m_seen.emplace(path, entry).first->second;
  mark_unknown(path, error.message());
  return nullptr;
}

std::optional<fs::path> Tree::resolve(const fs::path& path) const {
  constexpr int kMostLinks = 40;
  if (path.native().size() > kLongestLine) return std::nullopt;
  std::deque<fs::path> left(path.begin(), path.end());
  fs::path current = "/";
  for (int links = 0; !left.empty();) {
    const fs::path name = std::move(left.front());
    left.pop_front();
    if (name.empty() || name == ".") continue;
    if (name == "/" || name == "..") {
      current = name == "/" ? name : current.parent_path();
      continue;
    }
    const Entry* entry = look_at(current / name);
    if (entry == nullptr) return std::nullopt;
    if (entry->type != fs::file_type::symlink) {
      current /= name;
    } else if (++links > kMostLinks) {
      mark_unknown(current / name, "its links loop");
      return std::nullopt;
    } else {
      left.insert(left.begin(), entry->target.begin(), entry->target.end());
    }
  }
  return current == "/" && !path.has_root_directory() ? std::nullopt : std::optional(current);
}

std::vector<fs::path> Tree::list(const fs::path& directory, std::string_view pattern) const {
  std::vector<fs::path> entries;
  const std::optional<fs::path> resolved = resolve(directory);
  if (!resolved) return entries;
  // Library folders are large, and searched many times. The kernel's change when a driver starts.
  const auto [listing, is_new] = m_listings.try_emplace(*resolved);
  if (is_new || matches_any({"/dev*", "/proc*", "/sys*"}, resolved->native()))
    listing->second = names_in(outside(*resolved));
  for (const std::string& name : listing->second) {
    if (!glob_match(pattern, name)) continue;
    look_at(*resolved / name);
    entries.push_back(directory / name);
  }
  std::ranges::sort(entries, {}, [](const fs::path& entry) {
    return std::pair(entry.native().size(), std::string_view(entry.native()));
  });
  return entries;
}

std::optional<std::string> Tree::text_of(const fs::path& resolved, size_t first_bytes) const {
  try {
    const std::string text = FileBytes(outside(resolved)).at(0, std::min(first_bytes, kLargestText + 1));
    if (text.size() > kLargestText) throw Unreadable("larger than 4 MiB");
    if (contains(text, '\0')) throw Unreadable("not text");
    return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
  } catch (const Unreadable& error) {
    mark_unknown(resolved, error.what());
    return std::nullopt;
  }
}

std::optional<std::string> Tree::read(const fs::path& path) const {
  const std::optional<fs::path> resolved = resolve(path);
  const std::optional<std::string> text = resolved ? text_of(*resolved, SIZE_MAX) : std::nullopt;
  if (!resolved || !text) return std::nullopt;
  m_seen.at(*resolved).kept = *text;
  return trim(*text);
}

std::optional<int64_t> Tree::number(const fs::path& path) const {
  const std::optional<std::string> text = read(path);
  const std::optional<int64_t> value = leading_integer(text);
  if (text && !value && text != "max") mark_unknown(path, "not a number");
  return value;
}

std::vector<std::string> Tree::lines(const fs::path& path, std::string_view pattern) const {
  constexpr size_t kMostLines = 1024;
  std::vector<std::string> found;
  const std::optional<fs::path> resolved = resolve(path);
  if (!resolved) return found;
  for (const std::string& line : split(text_of(*resolved, SIZE_MAX).value_or(""), '\n')) {
    if (found.size() == kMostLines || line.size() > kLongestLine || !glob_match(pattern, trim(line)))
      continue;
    keep_line(m_seen.at(*resolved).kept, found.emplace_back(trim(line)));
  }
  return found;
}

std::optional<std::string> Tree::field(const fs::path& path, std::string_view key, char separator) const {
  const std::optional<fs::path> resolved = resolve(path);
  if (!resolved) return std::nullopt;
  std::optional<std::string> value =
      field_of(text_of(*resolved, kBytesWithFields).value_or(""), key, separator);
  if (value) keep_line(m_seen.at(*resolved).kept, fmt::format("{}{}{}", key, separator, *value));
  return value;
}

Json Tree::remember(const std::string& key, const std::function<Json()>& measure) const {
  if (!m_remembered.contains(key)) {
    Json value = measure();
    m_remembered[key] = std::move(value);
  }
  return m_remembered[key];
}

Json Tree::summarise(const char* kind, const fs::path& path,
                     const std::function<Json(const fs::path&)>& summary) const {
  const std::optional<fs::path> resolved = resolve(path);
  if (!resolved) return nullptr;
  return remember(fmt::format("{} {}", kind, resolved->string()), [&]() -> Json {
    // The empty stand-in for a file of which an earlier release did not ask this.
    if (std::error_code error; m_is_snapshot && fs::is_empty(outside(*resolved), error)) return nullptr;
    try {
      return summary(outside(*resolved));
    } catch (const std::runtime_error& error) {
      mark_unknown(*resolved, error.what());
      return nullptr;
    }
  });
}

}  // namespace fmoe
