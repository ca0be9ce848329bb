#pragma once

#include <functional>
#include <map>
#include <set>

#include "core/files.hpp"
#include "core/integers.hpp"
#include "core/json.hpp"

namespace fmoe {

// A host's files, or a copy of them under some folder. Paths are as the host spells them, and links, absolute
// ones too, resolve within the copy. It remembers what was looked at, which is what a snapshot holds.
// Not thread-safe.
class Tree {
 public:
  // Throws UsageError when the folder is a damaged snapshot.
  explicit Tree(fs::path root);

  bool is_this_host() const { return m_root == "/"; }

  // A snapshot holds only what the release that took it looked at, so a file's absence there proves nothing
  // new.
  bool is_snapshot() const { return m_is_snapshot; }

  // With every link followed. Nothing when it is absent, or the links loop.
  std::optional<fs::path> resolve(const fs::path& path) const;
  bool exists(const fs::path& path) const { return resolve(path).has_value(); }
  // Where it is on this machine.
  fs::path outside(const fs::path& resolved) const { return m_root / resolved.relative_path(); }
  // Shorter names first, so that numbered ones are in order.
  std::vector<fs::path> list(const fs::path& directory, std::string_view pattern = "*") const;

  // These give nothing for a file that is absent, unreadable, huge or not regular. Text is trimmed.
  std::optional<std::string> read(const fs::path& path) const;
  std::optional<int64_t> number(const fs::path& path) const;
  // Of these, a snapshot keeps only the lines that were returned.
  std::vector<std::string> lines(const fs::path& path, std::string_view pattern) const;
  std::optional<std::string> field(const fs::path& path, std::string_view key, char separator) const;

  // For what copied files cannot show, such as the inside of a library or the answer of a worker. In a
  // snapshot it is the value that `measure` gave when the snapshot was taken. Keys hold a space.
  Json remember(const std::string& key, const std::function<Json()>& measure) const;
  // remember(), for what is derived from one file. A std::runtime_error makes it null, and the file unknown.
  Json summarise(const char* kind, const fs::path& path,
                 const std::function<Json(const fs::path& outside)>&) const;

  // Why something that is there told us nothing, by path.
  const std::map<std::string, std::string>& unknown() const { return m_unknown; }
  void mark_unknown(const fs::path& path, const std::string& reason) const;

 private:
  friend class Snapshot;

  struct Entry {
    fs::file_type type;
    fs::path target;   // Of a link.
    std::string kept;  // What a snapshot holds of a file.
  };

  const Entry* look_at(const fs::path& path) const;
  std::optional<std::string> text_of(const fs::path& resolved, size_t first_bytes) const;

  fs::path m_root;
  bool m_is_snapshot = false;
  mutable std::map<fs::path, Entry> m_seen;
  mutable std::map<fs::path, std::vector<std::string>> m_listings;
  mutable Json m_remembered = Json::object();
  mutable std::map<std::string, std::string> m_unknown;
};

// In a snapshot, what is not a file of the host.
constexpr const char* kSnapshotFile = "fmoe-snapshot.json";
constexpr int kSnapshotVersion = 1;

}  // namespace fmoe
