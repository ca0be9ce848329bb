#pragma once

#include <set>

#include "core/files.hpp"

namespace fmoe {

// A host's files, or a copy of them under some folder. Paths are as the host spells them, and links, absolute
// ones too, resolve within the copy. It remembers what was looked at, which is what a snapshot holds.
class Tree {
 public:
  explicit Tree(fs::path root) : m_root(std::move(root)) {}

  bool is_this_host() const { return m_root == "/"; }

  // With every link followed. Nothing when it is absent, or the links loop.
  std::optional<fs::path> resolve(const fs::path& path) const;
  bool exists(const fs::path& path) const { return resolve(path).has_value(); }
  // Where it is on this machine.
  fs::path outside(const fs::path& resolved) const { return m_root / resolved.relative_path(); }

  // Trimmed. Nothing when it is absent, unreadable, huge or no regular file.
  std::optional<std::string> read(const fs::path& path) const;
  std::optional<std::string> field(const fs::path& path, std::string_view key, char separator) const;
  std::optional<int64_t> number(const fs::path& path) const;
  // Shorter names first, so that numbered ones are in order.
  std::vector<fs::path> list(const fs::path& directory, std::string_view pattern = "*") const;

  // Files that were read keep their contents. Any other is left empty.
  void copy_what_was_seen(const fs::path& destination) const;

 private:
  fs::path m_root;
  mutable std::set<fs::path> m_seen;
  mutable std::set<fs::path> m_read;
};

std::optional<int64_t> leading_integer(const std::optional<std::string>& text);

}  // namespace fmoe
