#include "probes/snapshot.hpp"

#include <fstream>

#include "core/error.hpp"

namespace fmoe {

void Snapshot::add(const Tree& tree) {
  // First every name is learnt, so that all are replaced alike.
  for (const auto& [path, entry] : tree.m_seen) clean(path);
  clean(dump_json(tree.m_remembered));
  // A folder sorts before what it holds.
  for (const auto& [path, entry] : tree.m_seen) {
    const fs::path copy = m_folder / fs::path(clean(path)).relative_path();
    // Where two trees disagree, writing through the other's link could leave the folder.
    if (fs::exists(fs::symlink_status(copy)) ||
        fs::weakly_canonical(copy.parent_path()) != copy.parent_path() ||
        !fs::is_directory(copy.parent_path()))
      continue;
    if (entry.type == fs::file_type::symlink) {
      // Relative, so that no tool which follows links strays into the reader's own files.
      const fs::path target =
          entry.target.is_absolute() ? entry.target.lexically_relative(path.parent_path()) : entry.target;
      fs::create_symlink(clean(target), copy);
    } else if (entry.type == fs::file_type::directory) {
      fs::create_directory(copy);
    } else if (!(std::ofstream(copy) << clean(entry.kept) << std::flush)) {
      throw UsageError("cannot write " + copy.string());
    }
  }
  m_remembered.update(m_redactor != nullptr ? m_redactor->of_json(tree.m_remembered) : tree.m_remembered);
  for (const auto& [path, reason] : tree.m_unknown) m_unknown[clean(path)] = clean(reason);
}

void Snapshot::finish() const {
  const Json saved = {
      {"snapshot_version", kSnapshotVersion}, {"remembered", m_remembered}, {"unknown", m_unknown}};
  write_file(m_folder / kSnapshotFile, dump_json(saved, 1) + "\n");
}

}  // namespace fmoe
