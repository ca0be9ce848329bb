#pragma once

#include <mutex>
#include <set>

#include "harness/plan.hpp"

namespace fmoe {

// Merges the repeats of each case, over fresh processes and wave sizes. One wrong answer is a failure.
// Thread-safe.
class Merger {
 public:
  // The device, the case's index, the implementation's rank and the mode.
  using Key = std::tuple<std::string, size_t, size_t, Mode>;
  struct Entry {
    Key key;
    std::string variant;
    CaseResult result;
    bool is_shared = false;  // It comes from a session of a shared process.
  };

  explicit Merger(const RunOptions& options);

  void add(const Job& job, const std::string& variant, bool is_shared, const CaseResult& result);
  void add(const Entry& entry);
  // Forgets what the device's shared processes gave, and returns the failures among that.
  std::vector<Entry> withdraw_shared(const std::string& device);
  std::vector<CaseResult> cases() const;

 private:
  struct Repeats {
    Entry worst;
    std::set<std::string> passed_in;
    int calls = 0;
    double seconds = 0;
    bool failed_eagerly = false;
  };

  std::map<std::string, size_t> m_ranks;  // By Implementation::key.
  mutable std::mutex m_mutex;
  std::map<Key, Repeats> m_repeats;
  std::vector<Entry> m_shared_failures;
};

}  // namespace fmoe
