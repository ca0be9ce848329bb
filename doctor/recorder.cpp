#include "doctor/recorder.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "runtime/code_cache.hpp"
#include "selection/served.hpp"

namespace fmoe {
namespace {

Finding unsaved_finding(const std::string& problem) {
  return {"state-unwritable", Severity::note, "The record was not saved; " + problem, "Set FMOE_STATE_DIR."};
}

}  // namespace

Recorder::Recorder(const Request& request, const Setup& setup, Variables fingerprint)
    : m_setup(setup),
      m_fingerprint(std::move(fingerprint)),
      m_store(state_directory(), host_name()),
      m_is_of_a_layer(request.serve),
      m_is_of_ggml(request.serve && request.serve->layout.ggml),
      m_name(request.serve ? served_record_name(setup.backend, *request.serve) : setup.backend),
      m_last_run{setup.backend, request.python.empty() || request.python == "none"
                                    ? request.python
                                    : setup.host.python.executable},
      m_settled{std::chrono::system_clock::now(), setup.host.python.path},
      // A hunt vouches for nothing, so a filter is no reason to lose its finds.
      m_enabled(request.hunt ? request.plugins.empty() && !request.inject : !request.is_partial()) {
  if (!m_enabled) return;
  if (const auto problem = prepare_directory(m_store.directory()); problem && variable("FMOE_STATE_DIR"))
    throw UsageError(
        fmt::format("FMOE_STATE_DIR: cannot write {}: {}", m_store.directory().string(), *problem));
  if (request.hunt) {
    m_store.load(m_name, setup.host.python.executable, [&](const Record& record) {
      if (!is_of_this_stack(record)) return false;
      m_earlier = record;
      m_record_id = record.id;
      return true;
    });
    return;
  }
  for (const std::string& path : request.adapters)
    m_adapters.push_back(fs::absolute(path).lexically_normal());
  for (const Target& target : setup.targets) {
    if (target.usable()) m_running.push_back(target.report.uuid);
  }
  // If this fails, `finish` tries again, and says so.
  update([&](Record& record) {
    for (const std::string& uuid : m_running) record.devices[uuid].complete = false;
    m_earlier = record;
  });
}

std::vector<Outcome> Recorder::earlier_outcomes(const std::string& uuid) const {
  const auto known = m_earlier.devices.find(uuid);
  return known == m_earlier.devices.end() ? std::vector<Outcome>{} : known->second.outcomes;
}

bool Recorder::amend(Report& report, const Footprint& watched, const RecordStore::Edit& edit) {
  const Stamps stamps = take_stamps(watched, process_variables(), m_settled);
  report.fingerprint = fingerprint_digest(m_fingerprint, stamps);
  if (!m_enabled || !edit) return m_enabled;
  const auto problem = update([&](Record& record) {
    add_stamps(record.stamps, stamps);
    edit(record);
  });
  if (problem) report.findings.push_back(unsaved_finding(*problem));
  return !problem;
}

void Recorder::finish(Report& report, const Evidence& evidence, const Footprint& watched) {
  finish(report, watched, [&](const Record& earlier) { return conclude(report, evidence, earlier); });
}

void Recorder::finish(Report& report, const Footprint& watched,
                      const std::function<Conclusion(const Record&)>& concluded_with) {
  const Stamps stamps = take_stamps(watched, process_variables(), m_settled);
  bool concluded = false;
  const auto save = [&](Record& record) {
    const Conclusion conclusion = concluded_with(record);
    concluded = true;
    // A check that ran nothing adds nothing to what the devices' results rest on.
    if (!m_running.empty() || record.devices.empty()) add_stamps(record.stamps, stamps);
    report.fingerprint = fingerprint_digest(m_fingerprint, record.stamps);
    if (!m_running.empty() && !m_is_of_a_layer) record.implementations = conclusion.implementations;
    record.findings = conclusion.host_findings;
    for (const DeviceRecord& known : conclusion.devices) {
      if (contains(m_running, known.device.uuid)) record.devices[known.device.uuid] = known;
    }
    keep_code_of(record, report.findings);
  };
  if (const auto problem = m_enabled ? update(save) : std::nullopt)
    report.findings.push_back(unsaved_finding(*problem));
  if (concluded) return;
  concluded_with({});
  report.fingerprint = fingerprint_digest(m_fingerprint, stamps);
}

void Recorder::note_views(Record& record) const {
  View view{.error = m_setup.discovery.error, .left_out = m_setup.left_out, .mask = m_setup.mask};
  for (const Target& target : m_setup.discovery.targets) view.uuids.push_back(target.report.uuid);
  record.views[view_key(device_masks())] = view;
  if (m_setup.mask.empty()) return;
  // What will be visible once our own mask is applied.
  Variables masks = m_setup.mask;
  masks.merge(device_masks());
  View& masked = record.views[view_key(masks)] = {};
  for (const Target& target : m_setup.discovery.targets) {
    if (!contains(m_setup.left_out, target.request.index)) masked.uuids.push_back(target.report.uuid);
  }
}

void Recorder::keep_code_of(const Record& record, std::vector<Finding>& findings) const {
  if (m_running.empty() || m_setup.backend == "cpu" || m_is_of_a_layer) return;
  std::set<std::string> hashes;
  for (const auto& [uuid, known] : record.devices) {
    for (const Json& origin : known.device.code) hashes.insert(origin.value("hash", ""));
  }
  try {
    keep_code(hashes, m_setup.targets.front().request.cache_directory,
              m_store.code_directory(m_setup.backend, m_setup.host.python.executable));
  } catch (const UsageError& error) {
    // The results must be saved all the same: they may hold a failure.
    findings.push_back({"state-unwritable", Severity::note,
                        fmt::format("The code for libfmoe was not saved; {}", error.what()),
                        "Set FMOE_STATE_DIR."});
  }
}

// The results belong to the stack as it was at the start, so the first choice holds to the end.
bool Recorder::is_of_this_stack(const Record& record) {
  if (!m_record_id.empty()) return record.id == m_record_id;
  if (!describe_changes(record.fingerprint, m_fingerprint).empty()) return false;
  const StampChanges changes = changes_since(record.stamps, process_variables());
  // With that in it, a new record can never be valid at the same time as this one.
  add_stamps(m_distinction, changes.first);
  return changes.descriptions.empty();
}

std::optional<std::string> Recorder::update(const RecordStore::Edit& edit) {
  if (m_store.directory().empty()) return "HOME is not set";
  const auto edit_all = [&](Record& record) {
    if (record.fingerprint.empty()) record = {.fingerprint = m_fingerprint, .stamps = m_distinction};
    if (record.id.empty())
      record.id = digest(fmt::to_string(m_settled.time.time_since_epoch().count())).substr(0, 12);
    m_record_id = record.id;
    record.python = m_setup.host.python;
    if (record.implementations.empty()) record.implementations = builtin_implementations();
    if (!m_running.empty()) record.api_version = m_setup.discovery.api_version;
    for (const std::string& path : m_adapters) add_once(record.adapters, path);
    note_views(record);
    edit(record);
  };
  // It would lead `status` for another engine to look for a record with no interpreter.
  if (!m_is_of_ggml) m_store.save_last_run(m_last_run, m_is_of_a_layer);
  try {
    m_store.update(m_name, m_setup.host.python.executable, edit_all,
                   std::bind_front(&Recorder::is_of_this_stack, this));
  } catch (const UsageError& error) {
    return error.what();
  }
  return std::nullopt;
}

}  // namespace fmoe
