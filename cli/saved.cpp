// The commands that work from the saved record, and touch no GPU.

#include "selection/saved.hpp"

#include <unistd.h>

#include <cstring>
#include <iostream>

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/gating.hpp"
#include "core/error.hpp"
#include "core/process.hpp"
#include "core/text.hpp"
#include "doctor/check.hpp"
#include "doctor/setup.hpp"
#include "reports/terminal.hpp"

namespace fmoe {
namespace {

RecordChoice choose_record(const Options& options) {
  return {options.backend, options.python, [] { return likely_backend(probe_gpus(Tree("/"))); }};
}

Saved saved_for(const Options& options, bool every_visible_device) {
  const RecordChoice choice = choose_record(options);
  const bool reuse_devices = options.devices.empty() && !every_visible_device;
  return load_saved(choice, {reuse_devices ? choice.last_devices : options.devices, options.model,
                             builtin_implementations()});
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
  return deliver_report(options, [&] { return saved_for(options, false).report; });
}

int env_command(const Options& options) {
  const Saved saved = saved_for(options, true);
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
  const Saved saved = saved_for(lookup, true);
  if (const int code = refusal(saved.report, options); code != 0) return code;
  if (!has_engine_arguments(saved, options.command)) return exit_code(Verdict::unsafe, false);
  if (saved.report.is_simulated()) std::cerr << "fmoe-doctor: the record is from a simulated runtime\n";
  for (const auto& [name, value] : saved.variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<std::string> words = options.command;
  execvp(words[0].c_str(), c_strings(words).data());
  throw UsageError(fmt::format("cannot run {}: {}", words[0], std::strerror(errno)));
}

int forget_command(const Options& options) {
  const RecordChoice choice = choose_record(options);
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
