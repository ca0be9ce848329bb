// `run`: starts a command if the record of its own environment allows it.

#include <unistd.h>

#include <cstring>
#include <iostream>

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/gating.hpp"
#include "cli/model_layers.hpp"
#include "cli/output.hpp"
#include "cli/serve_command.hpp"
#include "core/error.hpp"
#include "core/process.hpp"
#include "core/text.hpp"
#include "doctor/command.hpp"
#include "reports/terminal.hpp"
#include "selection/served.hpp"
#include "spec/engine.hpp"
#include "spec/ggml_backends.hpp"
#include "spec/known_faults.hpp"
#include "spec/serve_options.hpp"

namespace fmoe {
namespace {

// The value for --python. A program that shows no Python may still start the active one. Empty leaves the
// choice to the last check.
std::string interpreter_for(const Invocation& invocation, const Options& options) {
  if (!options.python.empty()) return options.python;
  if (!invocation.interpreter.empty()) return invocation.interpreter;
  std::string active = find_interpreter("");
  if (active.empty() || variable("VIRTUAL_ENV") || variable("CONDA_PREFIX")) return active;
  Options with_active = options;
  with_active.python = active;
  const RecordChoice choice = choose_record(with_active);
  return choice.store.load(choice.record_name(choice.backend), active).record ? active : "";
}

// An engine with no command of its own is set up inside a script, which the doctor cannot read.
std::string hint_for_scripts(const Report& report, const std::string& engine,
                             const std::vector<std::string>& arguments) {
  for (const Served& result : report.served) {
    if (result.engine != engine || result.arguments != arguments ||
        !serve_options_of(engine).commands.empty())
      continue;
    return fmt::format(". If the script sets this itself, tell the doctor with --engine {} --moe-backend {}",
                       engine, result.backend);
  }
  return "";
}

// A command that plainly starts one engine needs no other's arguments.
bool has_engine_arguments(const Saved& saved, const Invocation& invocation) {
  const bool names_an_engine = std::ranges::any_of(engines(), [&](const Engine& engine) {
    return engine.serves && starts_package(invocation, engine.name);
  });
  for (const auto& [engine, arguments] : saved.arguments) {
    if ((names_an_engine && !starts_package(invocation, engine)) || has_arguments(invocation, arguments))
      continue;
    std::cerr << fmt::format(
        "fmoe-doctor: unsafe: {} is right here only with {}; add that to the command{}\n", engine,
        join(arguments, " "), hint_for_scripts(saved.report, engine, arguments));
    return false;
  }
  return true;
}

// `ollama run` only asks a server, which no variable of ours reaches.
bool can_pass_on_variables(const Saved& saved, const Options& options, const Invocation& invocation) {
  if (!options.serve || !starts_ollama(*options.serve) || !contains(invocation.words, "run")) return true;
  Variables lacking = ggml_switches_among(saved.variables);
  for (const auto& [name, value] : options.serve->switches) lacking.erase(name);
  if (lacking.empty()) return true;
  std::cerr << fmt::format(
      "fmoe-doctor: unsafe: ollama is right here only with {}; set that for its server, and here\n",
      start_words(lacking, {}));
  return false;
}

// A failure of a back end that was only tried as a way round is none of the command's.
bool accepts_what_it_runs(Report report, const Options& options) {
  if (const Served* own = options.serve ? result_for(*options.serve, report.served) : nullptr)
    std::erase_if(report.cases,
                  [impl = own->impl()](const CaseResult& result) { return result.impl != impl; });
  return report.has_only_accepted_failures();
}

// A server of an MoE model is held to its layout's record, and any other command to the host's.
// Returns why it cannot be told what the server would run, if so.
std::optional<std::string> read_what_is_served(Options& options, const Invocation& invocation) {
  std::optional<ServeCommand> command;
  try {
    command = serve_command_of(invocation);
    if (command && (options.model || !command->layout.model.empty())) {
      // --max-tokens can shorten a check, but not the batches that the command asks for.
      if (options.layer.max_tokens < command->max_tokens) options.layer.max_tokens = 0;
      choose_what_is_served(options, command);
      return std::nullopt;
    }
  } catch (const DenseModel&) {
    return std::nullopt;
  } catch (const UsageError& error) {
    return error.what();
  }
  choose_what_is_served(options, std::nullopt);
  return std::nullopt;
}

// Returns the exit code of a refusal, or zero and the variables to start with.
int admit(Options options, const Invocation& invocation, Variables& exports) {
  const CommandVariables as_the_command(invocation.variables);
  if (options.python.empty() && !invocation.obstacle.empty()) {
    return refusal({.reason = invocation.obstacle + "; name the command's interpreter with --python"},
                   options);
  }
  if (const auto problem = read_what_is_served(options, invocation))
    return refusal({.reason = *problem}, options);
  options.python = interpreter_for(invocation, options);
  if (options.if_stale || options.check_first) {
    Report report = check_or_recall(with_earlier_adapters(options));
    add_given_names(options, report);
    note_known_faults(report);
    accept_known_failures(options, report);
    if (!report.from_record)
      std::cerr << render_terminal(report, wants_colour(STDERR_FILENO), screen_size(STDERR_FILENO));
    if (const int code = exit_code(report.verdict, options.strict); code != 0)
      return report.from_record ? refusal(report, options) : code;
    options.backend = report.backend;
  }
  Saved saved = saved_with_layers(options);
  accept_known_failures(options, saved.report);
  if (const int code = refusal(saved.report, options); code != 0) return code;
  const bool needs_no_way_round =
      accepts_what_it_runs(saved.report, options) && saved.report.also_unverified.empty();
  if (!needs_no_way_round &&
      !(has_engine_arguments(saved, invocation) && can_pass_on_variables(saved, options, invocation)))
    return exit_code(Verdict::unsafe, false);
  if (const std::string advice = options.model ? "" : how_to_name_its_model(invocation); !advice.empty())
    std::cerr << "fmoe-doctor: no model's layer was weighed; " << advice << '\n';
  if (saved.report.is_simulated()) std::cerr << "fmoe-doctor: the record is from a simulated runtime\n";
  for (const std::string& caveat : caveats_of(saved.report)) std::cerr << "fmoe-doctor: " << caveat << '\n';
  exports = saved.variables;
  // The host's record may know a way round a kernel that the layer's cases did not reach.
  if (std::exchange(options.serve, std::nullopt)) {
    options.model.reset();
    if (Saved host = saved_for(options); allows_start(host.report.verdict)) exports.merge(host.variables);
  }
  return 0;
}

}  // namespace

int run_command(const Options& options) {
  Variables exports;
  if (const int code = admit(options, read_command(options.command, process_variables()), exports); code != 0)
    return code;
  for (const auto& [name, value] : exports) setenv(name.c_str(), value.c_str(), 1);
  std::vector<std::string> words = options.command;
  execvp(words[0].c_str(), c_strings(words).data());
  throw UsageError(fmt::format("cannot run {}: {}", words[0], std::strerror(errno)));
}

}  // namespace fmoe
