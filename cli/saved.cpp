// The commands that work from the saved record, and touch no GPU.

#include <unistd.h>

#include <cstring>
#include <iostream>

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/setup.hpp"
#include "core/error.hpp"
#include "core/process.hpp"
#include "core/text.hpp"
#include "reports/json_report.hpp"
#include "reports/terminal.hpp"
#include "selection/outcomes.hpp"
#include "selection/record_store.hpp"
#include "selection/select.hpp"

namespace fmoe {
namespace {

// Which record the options mean, with the last run's filling the gaps.
struct RecordChoice {
  explicit RecordChoice(const Options& options) {
    const LastRun last = store.last_run().value_or(LastRun{});
    backend = options.backend.empty() ? last.backend : options.backend;
    if (backend.empty() || backend == "auto") backend = likely_backend(probe_gpus("/"));
    // An interpreter that has since gone has no record; that is not bad usage.
    const bool last_is_path = options.python.empty() && last.python.starts_with('/');
    interpreter =
        last_is_path ? last.python : find_interpreter(options.python.empty() ? last.python : options.python);
    if (backend == last.backend) last_devices = last.devices;
  }

  RecordStore store{state_directory(), host_name()};
  std::string backend;
  std::string interpreter;
  std::vector<int> last_devices;
};

struct Saved {
  Report report;
  Variables variables;                                        // Safe on all of the report's devices at once.
  std::map<std::string, std::vector<std::string>> arguments;  // That each engine needs.
};

std::optional<std::string> why_unusable(const Record& record, const Variables& fingerprint) {
  const std::vector<std::string> changes = describe_changes(record.fingerprint, fingerprint);
  if (!changes.empty()) return "the record is stale: " + join(changes, "; ");
  const auto view = record.views.find(view_key(device_masks()));
  if (view == record.views.end()) return "no check has run under these device masks";
  if (view->second.uuids.empty()) return "the last check reached no GPU: " + view->second.error;
  return std::nullopt;
}

void judge_devices(const Record& record, std::vector<int> indices, const Options& options, Saved& saved,
                   Judgement& whole) {
  Report& report = saved.report;
  const Overrides overrides = current_overrides();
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
    weigh_model(decision.judgement, device, options.model);
    whole.worsen(decision.judgement.verdict, decision.judgement.reason);
    report.selection.insert(report.selection.end(), decision.choices.begin(), decision.choices.end());
    report.created = known.checked;
    report.level = known.level;
    add_standing_failures(id, known.outcomes, report.cases);
    if (device.not_run.empty()) outcomes.push_back(known.outcomes);
  }
  const Decision common = decide({.id = "every device"}, common_outcomes(outcomes), overrides);
  whole.worsen(common.judgement.verdict, "no one choice suits every device; " + common.judgement.reason);
  for (const Choice& choice : common.choices) {
    saved.variables.insert(choice.variables.begin(), choice.variables.end());
    if (choice.arguments.empty()) continue;
    saved.arguments[choice.engine] = choice.arguments;
    saved.variables["FMOE_" + upper(choice.engine) + "_ARGS"] = join(choice.arguments, " ");
  }
}

Saved load_saved(const Options& options, bool every_visible_device) {
  current_overrides();  // A bad one is an error with or without a record.
  const RecordChoice choice(options);
  const LoadedRecord loaded = choice.store.load(choice.backend, choice.interpreter);
  const Host host =
      probe_host(loaded.record ? loaded.record->python.get<PythonEnvironment>() : PythonEnvironment{});
  const Variables fingerprint = current_fingerprint(host);
  Saved saved{{.backend = choice.backend,
               .fingerprint = fingerprint_digest(fingerprint),
               .from_record = true,
               .facts = facts_of(host)}};
  Judgement whole;
  if (!loaded.record) {
    whole.worsen(Verdict::unverified, loaded.problem + "; run fmoe-doctor");
  } else if (const auto problem = why_unusable(*loaded.record, fingerprint)) {
    whole.worsen(Verdict::unverified, *problem + "; run fmoe-doctor");
  } else {
    const bool reuse_devices = options.devices.empty() && !every_visible_device;
    judge_devices(*loaded.record, reuse_devices ? choice.last_devices : options.devices, options, saved,
                  whole);
    saved.report.findings = loaded.record->findings;
    weigh_findings(whole, saved.report.findings);
  }
  saved.report.verdict = whole.verdict;
  saved.report.reason = whole.reason;
  return saved;
}

// The exit code, after saying why when it is not zero.
int refusal(const Report& report, const Options& options) {
  const int code = exit_code(report.verdict, options.strict);
  if (code != 0)
    std::cerr << fmt::format("fmoe-doctor: {}: {}\n", name_of(report.verdict), one_line(report.reason));
  return code;
}

// The last value given for an option is the one that counts.
bool has_option(const std::vector<std::string>& words, const std::string& option, const std::string& value) {
  std::string given;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == option && i + 1 < words.size()) given = words[i + 1];
    if (words[i].starts_with(option + "=")) given = words[i].substr(option.size() + 1);
  }
  return given == value;
}

bool has_engine_arguments(const Saved& saved, const std::vector<std::string>& command) {
  // Split again, for a command that is handed to a shell.
  const std::vector<std::string> words = split(join(command, " "), ' ');
  for (const auto& [engine, arguments] : saved.arguments) {
    for (size_t i = 0; i + 1 < arguments.size(); i += 2) {
      if (has_option(words, arguments[i], arguments[i + 1])) continue;
      std::cerr << fmt::format(
          "fmoe-doctor: unsafe: {} is right here only with {}; add that to the command\n", engine,
          join(arguments, " "));
      return false;
    }
  }
  return true;
}

}  // namespace

int status_command(const Options& options) {
  const Output output(options);
  const Report report = load_saved(options, false).report;
  output.both(render_terminal(report, output.colour()), render_json(report));
  return exit_code(report.verdict, options.strict);
}

int env_command(const Options& options) {
  const Saved saved = load_saved(options, true);
  if (saved.report.verdict <= Verdict::degraded) {
    print(fmt::format("# fmoe-doctor: {}, scope: {}{}\n", name_of(saved.report.verdict), saved.report.scope(),
                      saved.report.is_simulated() ? ", simulated" : ""));
    for (const auto& [engine, arguments] : saved.arguments)
      print(fmt::format("# start {} with: {}\n", engine, join(arguments, " ")));
    for (const auto& [name, value] : saved.variables)
      print(fmt::format("export {}={}\n", name, shell_quote(value)));
  }
  return refusal(saved.report, options);
}

int run_command(const Options& options) {
  Options lookup = options;
  if (options.check_first) {
    const Report report = perform_check(options);
    std::cerr << render_terminal(report, wants_colour(STDERR_FILENO));
    if (const int code = exit_code(report.verdict, options.strict); code != 0) return code;
    lookup.backend = report.backend;
  }
  const Saved saved = load_saved(lookup, true);
  if (const int code = refusal(saved.report, options); code != 0) return code;
  if (!has_engine_arguments(saved, options.command)) return exit_code(Verdict::unsafe, false);
  if (saved.report.is_simulated()) std::cerr << "fmoe-doctor: the record is from a simulated runtime\n";
  for (const auto& [name, value] : saved.variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<std::string> words = options.command;
  execvp(words[0].c_str(), c_strings(words).data());
  throw UsageError(fmt::format("cannot run {}: {}", words[0], std::strerror(errno)));
}

int forget_command(const Options& options) {
  const RecordChoice choice(options);
  size_t forgotten = 0;
  if (choice.store.load(choice.backend, choice.interpreter).record) {
    choice.store.update(choice.backend, choice.interpreter, [&](Record& record) {
      const std::vector<std::string> uuids = record.views.contains(view_key(device_masks()))
                                                 ? record.views.at(view_key(device_masks())).uuids
                                                 : std::vector<std::string>{};
      forgotten = std::erase_if(record.devices, [&](const auto& device) {
        const auto index = std::ranges::find(uuids, device.first) - uuids.begin();
        return options.devices.empty() || (index < std::ssize(uuids) && contains(options.devices, index));
      });
    });
  }
  print(fmt::format("forgot the results of {} on the {} back end\n", count_of(forgotten, "device"),
                    choice.backend));
  return 0;
}

}  // namespace fmoe
