#include "selection/saved.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "selection/outcomes.hpp"

namespace fmoe {
namespace {

std::optional<std::string> why_no_device(const Record& record) {
  const auto view = record.views.find(view_key(device_masks()));
  if (view == record.views.end()) return "no check has run under these device masks";
  if (view->second.uuids.empty()) return "the last check reached no GPU: " + view->second.error;
  return std::nullopt;
}

void judge_devices(const Record& record, const Question& question, Saved& saved, Judgement& whole) {
  Report& report = saved.report;
  const Overrides& overrides = saved.overrides;
  std::vector<int> indices = question.devices;
  const View& view = record.views.at(view_key(device_masks()));
  const std::vector<std::string>& uuids = view.uuids;
  if (indices.empty()) {
    for (int index = 0; index < std::ssize(uuids); ++index) {
      if (!contains(view.left_out, index)) indices.push_back(index);
    }
    saved.variables = view.mask;
  }
  std::vector<std::vector<Outcome>> outcomes;
  for (const int index : indices) {
    const std::string id = fmt::format("{}:{}", report.backend, index);
    const auto found = index < std::ssize(uuids) ? record.devices.find(uuids[index]) : record.devices.end();
    if (found == record.devices.end() || !found->second.complete) {
      whole.worsen(Verdict::unverified,
                   found == record.devices.end()
                       ? id + " has no record"
                       : "the record of " + id + " is incomplete: its last check did not finish");
      continue;
    }
    const DeviceRecord& known = found->second;
    DeviceReport& device = report.devices.emplace_back(known.device);
    device.id = id;
    Decision decision = decide(device, known.outcomes, overrides);
    device.verdict = decision.judgement.verdict;
    weigh_model(decision.judgement, device, question.model);
    whole.worsen(decision.judgement.verdict, decision.judgement.reason);
    report.selection.insert(report.selection.end(), decision.choices.begin(), decision.choices.end());
    report.created = known.checked;
    report.level = known.level;
    add_standing_failures(id, known.outcomes, report.cases);
    if (device.not_run.empty()) outcomes.push_back(known.outcomes);
  }
  const Decision common = decide({.id = "every device"}, common_outcomes(outcomes), overrides);
  whole.worsen(common.judgement.verdict, "no one choice suits every device; " + common.judgement.reason);
  if (outcomes.size() == indices.size() && std::ranges::none_of(report.devices, &DeviceReport::wedged))
    saved.choices = common.choices;
  for (const Choice& choice : common.choices) {
    saved.variables.insert(choice.variables.begin(), choice.variables.end());
    if (choice.arguments.empty()) continue;
    saved.arguments[choice.engine] = choice.arguments;
    saved.variables["FMOE_" + upper(choice.engine) + "_ARGS"] = join(choice.arguments, " ");
  }
}

}  // namespace

RecordChoice::RecordChoice(std::string backend_option, const std::string& python_option,
                           std::string (*guess_backend)())
    : backend(std::move(backend_option)) {
  const LastRun last = store.last_run().value_or(LastRun{});
  if (backend.empty()) backend = last.backend;
  if (backend.empty() || backend == "auto") backend = guess_backend();
  // An interpreter that has since gone has no record; that is not bad usage.
  const bool last_is_path = python_option.empty() && last.python.starts_with('/');
  interpreter =
      last_is_path ? last.python : find_interpreter(python_option.empty() ? last.python : python_option);
  if (backend == last.backend) last_devices = last.devices;
}

Saved load_saved(const RecordChoice& choice, const Question& question) {
  LoadedRecord loaded = choice.store.load(choice.backend, choice.interpreter);
  const std::vector<Implementation>& known =
      question.known.empty() && loaded.record ? loaded.record->implementations : question.known;
  Saved saved{.host = probe_host(loaded.record ? loaded.record->python.get<PythonEnvironment>()
                                               : PythonEnvironment{})};
  const Variables fingerprint = fingerprint_of(saved.host, known);
  saved.report = {.backend = choice.backend,
                  .fingerprint = fingerprint_digest(fingerprint),
                  .from_record = true,
                  .facts = facts_of(saved.host)};
  std::optional<std::string> problem = loaded.problem;
  if (loaded.record) {
    const std::vector<std::string> changes = describe_changes(loaded.record->fingerprint, fingerprint);
    saved.stale = !changes.empty();
    problem = saved.stale ? "the record is stale: " + join(changes, "; ") : why_no_device(*loaded.record);
  }
  const bool is_fresh = loaded.record && !saved.stale;
  // A stale record's list may be another release's.
  if (is_fresh || !question.known.empty()) saved.overrides = read_overrides(process_variables(), known);
  Judgement whole;
  if (problem || !loaded.record) {
    whole.worsen(Verdict::unverified, problem.value_or("") + "; run fmoe-doctor");
  } else {
    judge_devices(*loaded.record, question, saved, whole);
    saved.report.findings = loaded.record->findings;
    weigh_findings(whole, saved.report.findings);
  }
  saved.report.verdict = whole.verdict;
  saved.report.reason = whole.reason;
  if (is_fresh) saved.record = std::move(loaded.record);
  return saved;
}

Variables fingerprint_of(const Host& host, const std::vector<Implementation>& known) {
  std::vector<std::string> switches;
  for (const Implementation& implementation : known) {
    for (const auto& [name, value] : implementation.variables) add_once(switches, name);
  }
  return fingerprint_parts(host, switches);
}

}  // namespace fmoe
