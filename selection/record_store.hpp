#pragma once

#include <functional>

#include "core/files.hpp"
#include "selection/record.hpp"

namespace fmoe {

struct LoadedRecord {
  std::optional<Record> record;
  std::string problem;  // Why there is none.
};

// One host's records. Readers need no lock, since every write is an atomic rename.
class RecordStore {
 public:
  RecordStore(const fs::path& state_directory, const std::string& host);

  const fs::path& directory() const { return m_directory; }

  LoadedRecord load(const std::string& backend, const std::string& interpreter) const;

  // Reads, changes and writes the record under a lock, so concurrent runs lose nothing. One that cannot be
  // read is set aside as "<name>.unreadable".
  void update(const std::string& backend, const std::string& interpreter,
              const std::function<void(Record&)>& change) const;

  // Where the compiled code that a record vouches for is kept.
  fs::path code_directory(const std::string& backend, const std::string& interpreter) const;

  std::optional<LastRun> last_run() const;
  void save_last_run(const LastRun& run) const;

 private:
  fs::path record_path(const std::string& backend, const std::string& interpreter) const;

  fs::path m_directory;
};

}  // namespace fmoe
