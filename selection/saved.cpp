#include "selection/saved.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "selection/outcomes.hpp"
#include "selection/served.hpp"
#include "selection/verdict.hpp"
#include "spec/ggml_backends.hpp"

namespace fmoe {
namespace {

std::optional<std::string> why_no_device(const Record& record) {
  const auto view = record.views.find(view_key(device_masks()));
  if (view == record.views.end()) return "no check has run under these device masks";
  if (view->second.uuids.empty()) return "the last check reached no GPU: " + view->second.error;
  return std::nullopt;
}

Variables variables_at_start() {
  Variables variables;
  for (const std::string& entry : split(try_read_file("/proc/self/environ").value_or(""), '\0'))
    variables.emplace(entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
  return variables;
}

// This host, as one record sees it.
struct Comparison {
  Host host;
  Variables fingerprint;
  std::vector<std::string> changes;
};

Comparison compare_with(const Record& record, const Question& question) {
  Comparison now{
      probe_host(record.python.is_null() ? PythonEnvironment{} : record.python.get<PythonEnvironment>())};
  now.fingerprint =
      fingerprint_of(now.host, record.implementations.empty() ? question.known : record.implementations);
  now.changes = describe_changes(record.fingerprint, now.fingerprint);
  // A new version says more than the thousands of files that came with it.
  if (now.changes.empty()) {
    now.changes = changes_since(record.stamps, process_variables()).descriptions;
    if (!now.changes.empty() && question.in_engine_process &&
        changes_since(record.stamps, variables_at_start()).descriptions.empty())
      now.changes.clear();
  }
  return now;
}

std::string why_stale(std::vector<std::string> changes) {
  constexpr size_t kMostNamed = 20;
  if (const size_t count = changes.size(); count > kMostNamed) {
    changes.resize(kMostNamed);
    changes.push_back(fmt::format("and {} more", count - kMostNamed));
  }
  return "the record is stale: " + join(changes, "; ");
}

// A check that did not finish vouches for nothing, and refutes nothing that the one before it found.
Judgement judge_incomplete(const DeviceRecord& known, const Question& question, Saved& saved) {
  Report trial;
  Judgement earlier = judge_device(known, saved.overrides, question.model, trial);
  const auto error = std::ranges::find(known.findings, Severity::error, &Finding::severity);
  if (error != known.findings.end()) earlier.worsen(Verdict::unsafe, error->message);
  const std::string gap = "the record of " + known.device.id +
                          " is incomplete: its last check did not finish, or could not be saved";
  if (earlier.verdict != Verdict::unsafe) return {Verdict::unverified, gap};
  earlier.note_gap(gap);
  add_new_findings(saved.report.findings, known.findings);
  add_standing_failures(known.device.id, known.outcomes, saved.report.cases);
  return earlier;
}

void pass_on_arguments(const Choice& choice, Saved& saved) {
  saved.variables.insert(choice.variables.begin(), choice.variables.end());
  if (choice.arguments.empty()) return;
  saved.arguments[choice.engine] = choice.arguments;
  saved.variables[arguments_variable(choice.engine)] = join(choice.arguments, " ");
}

void choose_for_all(const std::vector<std::vector<Outcome>>& outcomes, const std::string& model, Saved& saved,
                    Judgement& whole) {
  const Decision common = decide({.id = "every device"}, common_outcomes(outcomes), saved.overrides, model);
  whole.worsen(common.judgement.verdict, "no one choice suits every device; " + common.judgement.reason);
  saved.choices = common.choices;
  for (const Choice& choice : common.choices) pass_on_arguments(choice, saved);
}

std::vector<int> devices_in_question(const View& view, const Question& question, Saved& saved) {
  if (!question.devices.empty()) return question.devices;
  std::vector<int> indices;
  for (int index = 0; index < std::ssize(view.uuids); ++index) {
    if (!contains(view.left_out, index)) indices.push_back(index);
  }
  saved.variables = view.mask;
  return indices;
}

Judgement judge_layout(const Record& record, const ServeCommand& command, const Question& question,
                       Saved& saved) {
  Report& report = saved.report;
  const View& view = record.views.at(view_key(device_masks()));
  std::vector<DeviceRecord> devices;
  report.level = Level::deep;
  for (const int index : devices_in_question(view, question, saved)) {
    const auto found =
        index < std::ssize(view.uuids) ? record.devices.find(view.uuids[index]) : record.devices.end();
    DeviceRecord& known =
        devices.emplace_back(found == record.devices.end() ? DeviceRecord{} : found->second);
    // Only the record knows which of its back ends ggml chose.
    if (command.layout.ggml && !known.device.id.empty()) report.backend = ggml_family_of(known.device.id);
    known.device.id = fmt::format("{}:{}", report.backend, index);
    if (!known.complete) {
      // A check that did not finish vouches for nothing, and refutes nothing.
      std::erase_if(known.served, [](const Served& result) { return result.status != ServedStatus::fail; });
      known.device.not_run = "no check of it has finished and been saved";
    }
    add_standing_failures(known.device.id, known.outcomes, report.cases);
    report.created = std::max(report.created, known.checked);
    report.level = std::min(report.level, known.level);
  }
  Judgement whole = judge_served(command, devices, report);
  for (const Choice& choice : report.selection) pass_on_arguments(choice, saved);
  return whole;
}

Judgement judge_devices(const Record& record, const Question& question, Saved& saved) {
  Report& report = saved.report;
  const View& view = record.views.at(view_key(device_masks()));
  const std::vector<int> indices = devices_in_question(view, question, saved);
  Judgement whole;
  std::vector<std::vector<Outcome>> outcomes;
  std::string model;
  for (const int index : indices) {
    const std::string id = fmt::format("{}:{}", report.backend, index);
    const auto found =
        index < std::ssize(view.uuids) ? record.devices.find(view.uuids[index]) : record.devices.end();
    if (found == record.devices.end()) {
      whole.worsen(Verdict::unverified, id + " has no record");
      report.not_checked.push_back({id, "it has no record", Omission::device, id});
      continue;
    }
    DeviceRecord known = found->second;
    known.device.id = id;
    if (!known.complete) {
      whole.worsen(judge_incomplete(known, question, saved));
      report.not_checked.push_back(
          {id, "its last check did not finish, or could not be saved", Omission::device, id});
      continue;
    }
    add_new_findings(known.findings, record.findings);
    whole.worsen(judge_device(known, saved.overrides, question.model, report));
    report.created = known.checked;
    report.level = known.level;
    add_standing_failures(id, known.outcomes, report.cases);
    model = weighed_model(known.device, question.model);
    if (known.device.not_run.empty()) outcomes.push_back(std::move(known.outcomes));
  }
  add_new_findings(report.findings, record.findings);
  choose_for_all(outcomes, model, saved, whole);
  if (outcomes.size() < indices.size() || std::ranges::any_of(report.devices, &DeviceReport::wedged))
    saved.choices.clear();
  return whole;
}

}  // namespace

std::string arguments_variable(const std::string& engine) { return "FMOE_" + upper(engine) + "_ARGS"; }

RecordChoice::RecordChoice(std::string backend_option, const std::string& python_option,
                           std::string (*guess_backend)(), const std::optional<ServeCommand>& serve)
    : backend(std::move(backend_option)), serve(serve) {
  // The last run is another engine's, and says nothing of where ggml runs.
  const bool is_of_ggml = serve && serve->layout.ggml;
  const LastRun last = is_of_ggml ? LastRun{} : store.last_run(serve.has_value()).value_or(LastRun{});
  // An interpreter that has since gone has no record; that is not bad usage.
  const bool last_is_path = python_option.empty() && last.python.starts_with('/');
  interpreter =
      last_is_path ? last.python : find_interpreter(python_option.empty() ? last.python : python_option);
  if (backend.empty() && last.backend == "cpu") {
    for (const char* gpu : {"hip", "cuda"}) {
      const std::optional<Record> record = store.load(record_name(gpu), interpreter).record;
      if (record && !why_no_device(*record)) backend = gpu;
    }
  }
  if (backend.empty()) backend = last.backend;
  if (backend.empty() || backend == "auto") backend = guess_backend();
}

std::string RecordChoice::record_name(const std::string& of_backend) const {
  return serve ? served_record_name(of_backend, *serve) : of_backend;
}

Saved load_saved(const RecordChoice& choice, const Question& question) {
  // Against the record that holds, else against the newest.
  std::optional<Comparison> compared;
  LoadedRecord loaded =
      choice.store.load(choice.record_name(choice.backend), choice.interpreter, [&](const Record& record) {
        Comparison next = compare_with(record, question);
        const bool holds = next.changes.empty();
        if (holds || !compared) compared = std::move(next);
        return holds;
      });
  Comparison now = compared && loaded.record ? std::move(*compared) : compare_with({}, question);
  Saved saved{.host = std::move(now.host), .stale = loaded.record && !now.changes.empty()};
  if (saved.stale) now.fingerprint["changes"] = join(now.changes, "\n");
  if (loaded.record && !saved.stale) saved.record = std::move(loaded.record);
  saved.report = {.backend = choice.backend,
                  .fingerprint = saved.record ? fingerprint_digest(now.fingerprint, saved.record->stamps)
                                              : fingerprint_digest(now.fingerprint),
                  .from_record = true,
                  .facts = facts_of(saved.host)};
  // A stale record's list may be another release's.
  const std::vector<Implementation>& known =
      saved.record && !saved.record->implementations.empty() ? saved.record->implementations : question.known;
  if (!known.empty()) saved.overrides = read_overrides(process_variables(), known);

  std::optional<std::string> problem = saved.stale ? why_stale(now.changes) : loaded.problem;
  if (saved.record) problem = why_no_device(*saved.record);
  if (choice.serve && !saved.record && !saved.stale && glob_match("there is no record*", loaded.problem)) {
    const Layout& layout = choice.serve->layout;
    problem = fmt::format("no check has covered {} on {} with this layout, these options and {}",
                          layout.model, layout.engine, layout.ggml ? layout.ggml->path : choice.interpreter);
    if (layout.ggml && !layout.ggml->obstacle.empty()) problem = layout.ggml->obstacle;
  }
  Judgement whole;
  if (problem || !saved.record) {
    whole.worsen(Verdict::unverified, problem.value_or("") + "; run fmoe-doctor" +
                                          (choice.serve ? " check with the same command" : ""));
    saved.report.not_checked.push_back({"this stack", "no valid record covers it", Omission::device});
  } else {
    whole = choice.serve ? judge_layout(*saved.record, *choice.serve, question, saved)
                         : judge_devices(*saved.record, question, saved);
  }
  whole.give_to(saved.report);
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
