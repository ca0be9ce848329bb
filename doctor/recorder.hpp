#pragma once

#include "doctor/setup.hpp"
#include "selection/record_store.hpp"

namespace fmoe {

// Keeps the saved record in step with one check. It does nothing for a partial run.
class Recorder {
 public:
  // Marks the devices that will run as incomplete, so an interrupted check cannot leave an old "safe".
  Recorder(const Request& request, const Setup& setup, Variables fingerprint, std::vector<Finding>& findings);

  // Calls `conclude` once with what was known before, and saves the report that it returns with its outcomes.
  // The lock is held throughout, so a failure saved by a concurrent run is never lost.
  using Outcomes = std::map<std::string, std::vector<Outcome>>;  // By device id.
  void finish(Report& report, const std::function<Outcomes(const Record& earlier)>& conclude);

  // What the record held at the start.
  const std::vector<Outcome>& earlier_outcomes(const std::string& uuid) { return m_earlier[uuid]; }

 private:
  void update(std::vector<Finding>& findings, const std::function<void(Record&)>& change);
  void keep_code_of(const Record& record, std::vector<Finding>& findings) const;
  void give_up(std::vector<Finding>& findings, const std::string& problem);

  const Setup& m_setup;
  Variables m_fingerprint;
  RecordStore m_store;
  bool m_enabled;
  std::vector<std::string> m_running;                     // UUIDs.
  std::map<std::string, std::vector<Outcome>> m_earlier;  // By UUID.
};

}  // namespace fmoe
