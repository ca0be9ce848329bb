#include "doctor/reproduce/reproduce.hpp"

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/option_groups.hpp"
#include "cli/output.hpp"
#include "cli/serve_command.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/redact.hpp"
#include "doctor/shell_words.hpp"
#include "reports/bug_report.hpp"
#include "reports/saved_report.hpp"
#include "spec/serve_options.hpp"

namespace fmoe {
namespace {

const CaseResult& chosen_failure(const Report& report, const Options& options) {
  const auto found = std::ranges::find_if(report.cases, [&](const CaseResult& result) {
    return result.failed() && (options.cases.empty() || result.id == options.cases.front());
  });
  if (found != report.cases.end()) return *found;
  const std::string& file = options.reports.front();
  throw UsageError(options.cases.empty()
                       ? file + " has no failed case"
                       : fmt::format("{} has no failure of {}", file, options.cases.front()));
}

// Only a check draws the gradients, and the weights as an engine that only trains must be given them.
void refuse_training(const CaseResult& failure) {
  const std::string engine = failure.impl.substr(0, failure.impl.find('.'));
  const bool only_trains = contains(serving_engine_names(), engine) && serve_options_of(engine).only_trains;
  if (is_training_step(failure.id) || only_trains)
    throw UsageError("reproduce writes no script for training; this repeats the failure: " +
                     failure.reproduce);
}

// The options of the check that met the failure, read from the command that the report gives to repeat it.
Options options_of_check(const CaseResult& failure, const Options& given) {
  std::string_view text = failure.reproduce;
  std::vector<std::string> words = take_shell_command(text, {});
  if (words.size() < 2)
    throw UsageError(fmt::format("the report does not say how {} was run; check again", failure.id));
  words.erase(words.begin(), words.begin() + (words[1] == "check" ? 2 : 1));
  Options options;
  const auto dashes = std::ranges::find(words, "--");
  if (dashes != words.end()) options.command.assign(dashes + 1, words.end());
  words.erase(dashes, words.end());
  for (const auto& [option, value] : given.replaced) {
    if (const auto old = std::ranges::find(words, option); words.end() - old >= 2) words.erase(old, old + 2);
    words.insert(words.end(), {option, value});
  }
  given.notify("running again with " + join(words, " "));

  CLI::App check;
  OptionGroups(check, options).check();
  try {
    check.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("the report's command for {} cannot be read: {}", failure.id, error.what()));
  }
  options.only = options.skip = {};
  // A block that is trained is called whole, whatever ranks its steps have.
  if (std::exchange(options.workload, "serve") == "train" && failure.op == "layer") {
    options.layer.tp = 0;
    options.layer.ep = false;
  }
  options.allow_busy = options.allow_busy || given.allow_busy;
  options.progress = given.progress;
  options.notify = given.notify;
  return options;
}

size_t bytes_in(const fs::path& folder) {
  size_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
    bytes += entry.is_regular_file() ? entry.file_size() : 0;
  return bytes;
}

}  // namespace

int reproduction_command(const Options& options) {
  if (options.reports.size() != 1) throw UsageError("reproduce takes one report");
  const Report report = read_report(options.reports.front());
  const CaseResult& failure = chosen_failure(report, options);
  refuse_training(failure);
  const fs::path folder = options.subject;
  prepare_empty_directory(folder);
  return as_the_serve_command(options_of_check(failure, options), [&](const Options& check) {
    const Reproduction found = perform_reproduce(check, report, failure, folder,
                                                 options.duration_seconds.value_or(kUsualShrinkingSeconds));
    if (!found.smallest) {
      print(fmt::format(
          "{} did not fail again, alone or after the calls that came before it. Nothing was written.\n",
          one_line(failure.id)));
      return exit_code(Verdict::unverified, false);
    }
    write_file(folder / "report.md", redacted(bug_report(report, found), report));
    print(reproduction_summary(found));
    if (found.has_script) {
      print(fmt::format(
          "\nWrote {} ({} KiB). Send it whole, with report.md as the text. To see the fault:\n  python {}\n",
          folder.string(), (bytes_in(folder) >> 10) + 1, shell_quote((folder / "repro.py").string())));
      return 0;
    }
    print(fmt::format("\nWrote {} alone{}.\n", (folder / "report.md").string(),
                      found.can_have_script ? "" : ", since only fmoe-doctor can call this implementation"));
    return found.can_have_script ? exit_code(Verdict::unverified, false) : 0;
  });
}

}  // namespace fmoe
