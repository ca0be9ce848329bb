#include "probes/tree.hpp"

#include <charconv>
#include <deque>

#include "core/text.hpp"

namespace fmoe {

std::optional<int64_t> leading_integer(const std::optional<std::string>& text) {
  int64_t value = 0;
  if (!text || std::from_chars(text->data(), text->data() + text->size(), value).ec != std::errc())
    return std::nullopt;
  return value;
}

std::optional<fs::path> Tree::resolve(const fs::path& path) const {
  constexpr int kMostLinks = 40;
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
    std::error_code error;
    const fs::file_status status = fs::symlink_status(outside(current / name), error);
    if (!fs::exists(status)) return std::nullopt;
    m_seen.insert(current / name);
    if (!fs::is_symlink(status)) {
      current /= name;
      continue;
    }
    const fs::path target = fs::read_symlink(outside(current / name), error);
    if (error || ++links > kMostLinks) return std::nullopt;
    left.insert(left.begin(), target.begin(), target.end());
  }
  return current;
}

std::optional<std::string> Tree::read(const fs::path& path) const {
  const std::optional<fs::path> resolved = resolve(path);
  const std::optional<std::string> text = resolved ? try_read_file(outside(*resolved)) : std::nullopt;
  if (!resolved || !text) return std::nullopt;
  m_read.insert(*resolved);
  return trim(*text);
}

std::optional<std::string> Tree::field(const fs::path& path, std::string_view key, char separator) const {
  return field_of(read(path).value_or(""), key, separator);
}

std::optional<int64_t> Tree::number(const fs::path& path) const { return leading_integer(read(path)); }

std::vector<fs::path> Tree::list(const fs::path& directory, std::string_view pattern) const {
  std::vector<fs::path> entries;
  const std::optional<fs::path> resolved = resolve(directory);
  if (!resolved) return entries;
  for (const fs::path& entry : list_directory(outside(*resolved), pattern)) {
    m_seen.insert(*resolved / entry.filename());
    entries.push_back(directory / entry.filename());
  }
  std::ranges::stable_sort(entries, {}, [](const fs::path& entry) { return entry.native().size(); });
  return entries;
}

void Tree::copy_what_was_seen(const fs::path& destination) const {
  // A folder sorts before what it holds.
  for (const fs::path& path : m_seen) {
    const fs::path copy = destination / path.relative_path();
    std::error_code gone;
    const fs::file_status status = fs::symlink_status(outside(path), gone);
    if (fs::is_symlink(status)) {
      fs::create_symlink(fs::read_symlink(outside(path)), copy);
    } else if (fs::is_directory(status)) {
      fs::create_directory(copy);
    } else if (fs::exists(status)) {
      write_file(copy, m_read.contains(path) ? try_read_file(outside(path)).value_or("") : "");
    }
  }
}

}  // namespace fmoe
