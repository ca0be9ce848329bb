// The commands that work from the saved record, and touch no GPU.

#include "cli/saved.hpp"

#include <iostream>
#include <set>

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/gating.hpp"
#include "core/text.hpp"
#include "doctor/setup.hpp"

namespace fmoe {

RecordChoice choose_record(const Options& options) {
  return {options.backend, options.python, [] { return likely_backend(probe_gpus(Tree("/"))); },
          options.serve};
}

Saved saved_for(const Options& options) {
  return load_saved(choose_record(options), {options.devices, options.model, builtin_implementations()});
}

std::optional<Report> verdict_that_holds(Options options) {
  if (!options.if_stale || (options.serve && options.serve->tries_every_backend)) return std::nullopt;
  // A check takes these from the host, and not from the last run.
  if (options.backend.empty()) options.backend = "auto";
  if (options.python.empty()) options.python = find_interpreter("");
  if (options.python.empty()) options.python = "none";
  Report report = saved_for(options).report;
  if (report.verdict == Verdict::unverified || report.level < options.level) return std::nullopt;
  return report;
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
  for (const NotChecked& omission : report.not_checked) {
    if (omission.kind == Omission::engine)
      lines.push_back(one_line(fmt::format("not checked: {} ({})", omission.what, omission.why)));
  }
  return lines;
}

int status_command(const Options& options) {
  return deliver_report(options, [&] { return saved_for(options).report; });
}

int env_command(const Options& options) {
  const Saved saved = saved_for(options);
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
  print(fmt::format("forgot the results of {} on the {} back end\n", count_of(forgotten.size(), "device"),
                    choice.backend));
  return 0;
}

}  // namespace fmoe
