// The commands that work from the saved record, and touch no GPU.

#include "cli/saved.hpp"

#include <iostream>
#include <set>

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/gating.hpp"
#include "cli/model_layers.hpp"
#include "core/text.hpp"
#include "doctor/setup.hpp"
#include "selection/accept.hpp"
#include "spec/ggml_backends.hpp"

namespace fmoe {

Options as_a_check_takes_them(Options options) {
  if (options.backend.empty()) options.backend = "auto";
  if (options.python.empty()) options.python = find_interpreter("");
  if (options.python.empty()) options.python = "none";
  return options;
}

RecordChoice choose_record(const Options& options) {
  return {options.backend, options.python, [] { return likely_backend(probe_gpus(Tree("/"))); },
          options.serve};
}

Saved saved_for(const Options& options) {
  return load_saved(choose_record(options), {options.devices, options.model, builtin_implementations()});
}

Options with_earlier_adapters(const Options& options) {
  const RecordChoice choice = choose_record(as_a_check_takes_them(options));
  const std::optional<Record> earlier =
      choice.store.load(choice.record_name(choice.backend), choice.interpreter).record;
  Options again = options;
  if (earlier && again.adapters.empty()) again.adapters = earlier->adapters;
  return again;
}

std::optional<Report> verdict_that_holds(const Options& options) {
  if (!options.if_stale || (options.serve && options.serve->tries_every_backend)) return std::nullopt;
  const Saved saved = saved_for(as_a_check_takes_them(options));
  const auto was_checked = [&](const std::string& adapter) {
    return contains(saved.record->adapters, fs::absolute(adapter).lexically_normal().string());
  };
  // A layer that was given up after its failures can be finished.
  if (options.serve && !options.acceptances.empty() && !saved.report.also_unverified.empty())
    return std::nullopt;
  if (!saved.record || saved.report.verdict == Verdict::unverified || saved.report.level < options.level ||
      !std::ranges::all_of(options.adapters, was_checked))
    return std::nullopt;
  return saved.report;
}

int refusal(const Report& report, const Options& options) {
  const int code = exit_code(report.verdict, options.strict);
  if (code != 0)
    std::cerr << fmt::format("fmoe-doctor: {}: {}\n", name_of(report.verdict), one_line(report.reason));
  return code;
}

std::vector<std::string> caveats_of(const Report& report) {
  std::vector<std::string> lines;
  if (report.verdict == Verdict::degraded) lines.push_back("degraded: " + one_line(report.reason));
  for (const Finding& finding : report.findings) {
    if (is_about_acceptance(finding)) lines.push_back(finding.id + ": " + one_line(finding.message));
  }
  for (const NotChecked& omission : report.not_checked) {
    if (omission.kind == Omission::engine)
      lines.push_back(one_line(fmt::format("not checked: {} ({})", omission.what, omission.why)));
  }
  return lines;
}

int status_command(const Options& options) {
  return deliver_report(options, [&] { return saved_with_layers(options).report; });
}

int env_command(const Options& options) {
  Saved saved = saved_with_layers(options);
  accept_known_failures(options, saved.report);
  if (allows_start(saved.report.verdict)) {
    print(fmt::format("# fmoe-doctor: {}, scope: {}{}\n", name_of(saved.report.verdict), saved.report.scope(),
                      saved.report.is_simulated() ? ", simulated" : ""));
    for (const std::string& caveat : caveats_of(saved.report)) print("# " + caveat + "\n");
    for (const auto& [engine, arguments] : saved.arguments)
      print(fmt::format("# start {} with: {}\n", engine, join(arguments, " ")));
    for (const auto& [name, value] : saved.variables)
      print(fmt::format("export {}={}\n", name, shell_quote(value)));
  }
  return refusal(saved.report, options);
}

int forget_command(const Options& options) {
  const RecordChoice choice = choose_record(options);
  std::set<std::string> forgotten;
  const auto forget = [&](Record& record) {
    const auto view = record.views.find(view_key(device_masks()));
    const std::vector<std::string> uuids =
        view == record.views.end() ? std::vector<std::string>{} : view->second.uuids;
    std::erase_if(record.devices, [&](const auto& device) {
      const auto index = std::ranges::find(uuids, device.first) - uuids.begin();
      const bool is_meant =
          options.devices.empty() || (index < std::ssize(uuids) && contains(options.devices, index));
      if (is_meant) forgotten.insert(device.first);
      return is_meant;
    });
  };
  for (const std::string& name : choice.store.record_names(choice.backend))
    choice.store.update_every(name, choice.interpreter, forget);
  for (const std::string& name : choice.store.record_names(kGgmlRecords))
    choice.store.update_every(name, "", forget);
  print(fmt::format("forgot the results of {} on the {} back end\n", count_of(forgotten.size(), "device"),
                    choice.backend));
  return 0;
}

}  // namespace fmoe
