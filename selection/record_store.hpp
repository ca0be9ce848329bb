#pragma once

#include <functional>

#include "core/files.hpp"
#include "selection/record.hpp"

namespace fmoe {

struct LoadedRecord {
  std::optional<Record> record;
  std::string problem;  // Why there is none.
};

// One host's records. For each back end and interpreter there is the latest, and there are earlier ones of
// other stacks, which count again when their stack returns. Readers need no lock, since every write is an
// atomic rename.
class RecordStore {
 public:
  using Wanted = std::function<bool(const Record&)>;
  using Edit = std::function<void(Record&)>;

  // How many earlier records stay. Those with a failure are counted apart, so passes never push one out.
  static constexpr size_t kMostPassed = 8;
  static constexpr size_t kMostFailed = 32;

  RecordStore(const fs::path& state_directory, const std::string& host);

  const fs::path& directory() const { return m_directory; }

  // The newest record that is wanted. Failing that, the latest. `wanted` sees them newest first.
  LoadedRecord load(const std::string& backend, const std::string& interpreter,
                    const Wanted& wanted = nullptr) const;

  // Edits the wanted record, or a new one, and saves it as the latest. A lock is held, so concurrent runs
  // lose nothing. A latest one that cannot be read is set aside as "<name>.unreadable". When the write fails,
  // the record keeps its failures and vouches for nothing; that needs no free space. Throws UsageError.
  void update(const std::string& backend, const std::string& interpreter, const Edit& edit,
              const Wanted& wanted = nullptr) const;

  void update_every(const std::string& backend, const std::string& interpreter, const Edit& edit) const;

  // Where the compiled code that a record vouches for is kept.
  fs::path code_directory(const std::string& backend, const std::string& interpreter) const;

  // The back end's own name, and those under which its layouts have records.
  std::set<std::string> record_names(const std::string& backend) const;

  // Checks of an engine's layer have a last run of their own.
  std::optional<LastRun> last_run(bool of_a_layer = false) const;
  // When it cannot be saved, the one before is dropped: it would lead `status` to another check's verdict.
  void save_last_run(const LastRun& run, bool of_a_layer = false) const;

 private:
  fs::path record_path(const std::string& backend, const std::string& interpreter) const;

  fs::path m_directory;
};

}  // namespace fmoe
