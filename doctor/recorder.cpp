#include "doctor/recorder.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "runtime/code_cache.hpp"

namespace fmoe {

Recorder::Recorder(const Request& request, const Setup& setup, Variables fingerprint,
                   std::vector<Finding>& findings)
    : m_setup(setup),
      m_fingerprint(std::move(fingerprint)),
      m_store(state_directory(), host_name()),
      m_enabled(!request.is_partial()) {
  if (!m_enabled) return;
  if (const auto problem = prepare_directory(m_store.directory())) {
    give_up(findings, fmt::format("cannot write {}: {}", m_store.directory().string(), *problem));
  }
  for (const Target& target : setup.targets) {
    if (target.usable()) m_running.push_back(target.report.uuid);
  }
  update(findings, [&](Record& record) {
    View view{.error = setup.discovery.error, .left_out = setup.left_out, .mask = setup.mask};
    if (!m_running.empty()) record.api_version = setup.discovery.api_version;
    for (const Target& target : setup.discovery.targets) view.uuids.push_back(target.report.uuid);
    record.views[view_key(device_masks())] = view;
    if (!setup.mask.empty()) {
      // What will be visible once our own mask is applied.
      Variables masks = setup.mask;
      masks.merge(device_masks());
      View& masked = record.views[view_key(masks)] = {};
      for (const Target& target : setup.discovery.targets) {
        if (!contains(setup.left_out, target.request.index)) masked.uuids.push_back(target.report.uuid);
      }
    }
    for (const std::string& uuid : m_running) {
      record.devices[uuid].complete = false;
      m_earlier[uuid] = record.devices[uuid].outcomes;
    }
    const bool names_program = !request.python.empty() && request.python != "none";
    m_store.save_last_run(
        {setup.backend, names_program ? setup.host.python.executable : request.python, request.devices});
  });
}

void Recorder::finish(Report& report, const std::function<Outcomes(const Record&)>& conclude) {
  std::optional<Outcomes> outcomes;
  update(report.findings, [&](Record& record) {
    outcomes = conclude(record);
    record.findings = report.findings;
    for (const DeviceReport& device : report.devices) {
      if (!contains(m_running, device.uuid)) continue;
      DeviceRecord& saved = record.devices[device.uuid];
      saved = {device, true, report.created, report.level, (*outcomes)[device.id]};
      for (const Choice& choice : report.selection) {
        if (choice.device == device.id) saved.selection.push_back(choice);
      }
    }
    keep_code_of(record, report.findings);
  });
  if (!outcomes) conclude({});
}

void Recorder::keep_code_of(const Record& record, std::vector<Finding>& findings) const {
  if (m_running.empty() || m_setup.backend == "cpu") return;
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

void Recorder::update(std::vector<Finding>& findings, const std::function<void(Record&)>& change) {
  if (!m_enabled) return;
  try {
    m_store.update(m_setup.backend, m_setup.host.python.executable, [&](Record& record) {
      if (!describe_changes(record.fingerprint, m_fingerprint).empty())
        record = {.fingerprint = m_fingerprint};
      record.python = m_setup.host.python;
      record.implementations = builtin_implementations();
      change(record);
    });
  } catch (const UsageError& error) {
    give_up(findings, error.what());
  }
}

void Recorder::give_up(std::vector<Finding>& findings, const std::string& problem) {
  // Before the run, a folder that the user named is an error. After it, the results must still be shown.
  if (variable("FMOE_STATE_DIR") && m_running.empty()) throw UsageError("FMOE_STATE_DIR: " + problem);
  m_enabled = false;
  findings.push_back(
      {"state-unwritable", Severity::note, "The record was not saved; " + problem, "Set FMOE_STATE_DIR."});
}

}  // namespace fmoe
