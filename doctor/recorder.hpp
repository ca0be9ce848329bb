#pragma once

#include "doctor/conclude.hpp"
#include "doctor/setup.hpp"
#include "selection/record_store.hpp"

namespace fmoe {

// Keeps the saved record in step with one check or hunt. It saves nothing for a partial check, nor for a hunt
// with a plug-in or an injected fault.
class Recorder {
 public:
  // For a check, marks the devices that will run as incomplete, so an interrupted one cannot leave an old
  // "safe". Throws UsageError when FMOE_STATE_DIR names a folder that cannot be written.
  Recorder(const Request& request, const Setup& setup, Variables fingerprint);

  // Concludes the report in the light of the record, and saves it. The lock is held throughout, so a failure
  // saved by a concurrent run is never lost. `watched` is what the record will go stale with.
  void finish(Report& report, const Evidence& evidence, const Footprint& watched);
  // The same, where `concluded_with` fills in the report.
  void finish(Report& report, const Footprint& watched,
              const std::function<Conclusion(const Record& earlier)>& concluded_with);

  // For a hunt: applies `edit`, if there is one, under the lock. Returns whether the record keeps its
  // failures.
  bool amend(Report& report, const Footprint& watched, const RecordStore::Edit& edit);

  // What the record of this stack held at the start.
  const Record& earlier() const { return m_earlier; }
  std::vector<Outcome> earlier_outcomes(const std::string& uuid) const;

 private:
  bool is_of_this_stack(const Record& record);
  void note_views(Record& record) const;
  void keep_code_of(const Record& record, std::vector<Finding>& findings) const;
  // Returns why the record could not be saved, if so.
  std::optional<std::string> update(const RecordStore::Edit& edit);

  const Setup& m_setup;
  Variables m_fingerprint;
  RecordStore m_store;
  bool m_is_of_a_layer;
  bool m_is_of_ggml;
  std::string m_name;  // Of the record: the back end, or a layout on it.
  LastRun m_last_run;
  std::vector<std::string> m_adapters;
  Settled m_settled;
  bool m_enabled;
  std::string m_record_id;             // Empty until a record has been chosen.
  Stamps m_distinction;                // Tells a new record from the earlier ones.
  std::vector<std::string> m_running;  // UUIDs.
  Record m_earlier;
};

}  // namespace fmoe
