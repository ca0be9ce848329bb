#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/setup.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "reports/terminal.hpp"
#include "selection/outcomes.hpp"
#include "selection/select.hpp"
#include "suites/faults.hpp"
#include "suites/harness/harness.hpp"

namespace fmoe {
namespace {

// Long enough for any quick case of ours, so only the planted hang meets it.
constexpr double kSecondsForAHang = 5;

struct Attempt {
  std::vector<CaseResult> failures;
  std::vector<Choice> choices;
  std::vector<Outcome> outcomes;
};

class SelfTest {
 public:
  SelfTest(const Options& options, const Target& target) : m_options(options), m_target(target) {}

  // Without this, a check that always fails would catch everything.
  // A path that fails by itself on this host shows nothing about a planted fault, so it is left out from then
  // on.
  Json control() {
    const Attempt attempt = run(run_options_for(Level::quick, "*"));
    for (const CaseResult& failure : attempt.failures)
      add_once(m_broken, failure.op + "/" + failure.impl + "/*");
    if (!std::ranges::all_of(attempt.choices, [](const Choice& choice) { return choice.impl.has_value(); }))
      return row("no-fault", "no-safe-path", attempt);
    return row("no-fault", m_broken.empty() ? "clean" : "host-fault", attempt);
  }

  Json plant(const PlantedFault& fault) const {
    if (fault.cpu_only && !m_target.emulated())
      return row(fault.id, "skipped", {}, "undefined on a GPU; runs with --backend cpu");
    if (fault.gpu_only && m_target.report.evidence != "hardware")
      return row(fault.id, "skipped", {}, "its case is too large to emulate");
    RunOptions options = run_options_for(fault.level, fmt::format("{}/*/*/{}", fault.op, fault.cases));
    options.fault = fault.id;
    if (fault.kernel == KernelFault::launch_hangs)
      options.timeout_seconds = m_options.timeout.value_or(kSecondsForAHang);
    const Attempt attempt = run(options);
    const bool in_kernel = fault.kernel != KernelFault::none;
    std::vector<const Outcome*> victims;
    for (const Outcome& outcome : attempt.outcomes) {
      const bool ran = outcome.passed > 0 || !outcome.failures.empty();
      if (ran && (!in_kernel || contains(fault.victims, outcome.implementation.name)))
        victims.push_back(&outcome);
    }
    if (std::ranges::all_of(attempt.outcomes, [](const Outcome& outcome) {
          return outcome.passed == 0 && outcome.failures.empty();
        })) {
      return row(
          fault.id, fault.gpu_only ? "skipped" : "not-run", attempt,
          attempt.outcomes.empty() ? "every path fails without it" : attempt.outcomes[0].why_skipped[0]);
    }
    if (victims.empty())
      return row(fault.id, "skipped", {},
                 "the paths that it is planted in do not run here: " + attempt.choices.at(0).reason);
    const bool missed =
        attempt.failures.empty() || (in_kernel && std::ranges::any_of(victims, [](const Outcome* victim) {
                                       return victim->failures.empty();
                                     }));
    if (missed) return row(fault.id, "missed", attempt);
    // A kernel fault must cost only its victims. A runtime fault must leave nothing selected, and spare eager
    // calls.
    const bool blamed_rightly = std::ranges::all_of(attempt.failures, [&](const CaseResult& failure) {
      return in_kernel ? contains(fault.victims, failure.impl) : failure.mode == Mode::replay;
    });
    const std::optional<std::string>& chosen = attempt.choices.at(0).impl;
    const bool avoided = in_kernel ? chosen && !contains(fault.victims, *chosen) : !chosen;
    return row(fault.id, blamed_rightly && avoided ? "caught" : "not-avoided", attempt);
  }

 private:
  RunOptions run_options_for(Level level, const std::string& only) const {
    RunOptions options = run_options(m_options);
    options.level = level;
    options.only = {only};
    options.skip = m_broken;
    options.stop_at_first_failure = true;
    return options;
  }

  Attempt run(const RunOptions& options) const {
    const std::vector<CaseResult> cases = run_tracks(plan_run({m_target}, options), options).cases;
    Attempt attempt{.outcomes = tally(m_target.report.id, builtin_implementations(), cases)};
    attempt.choices = decide(m_target.report, attempt.outcomes, {}).choices;
    std::ranges::copy_if(cases, std::back_inserter(attempt.failures), &CaseResult::failed);
    return attempt;
  }

  Json row(const std::string& id, const char* result, const Attempt& attempt, std::string detail = "") const {
    Json json = {
        {"id", id}, {"device", m_target.report.id}, {"result", result}, {"selection", attempt.choices}};
    if (!attempt.failures.empty()) {
      json["case"] = attempt.failures[0].id;
      detail = attempt.failures[0].detail;
    }
    json["detail"] = detail;
    return json;
  }

  const Options& m_options;
  const Target& m_target;
  std::vector<std::string> m_broken;
};

std::vector<PlantedFault> chosen_faults(const Options& options) {
  std::vector<PlantedFault> faults = planted_faults();
  std::erase_if(faults,
                [&](const PlantedFault& fault) { return !passes_filters(fault.id, run_options(options)); });
  if (faults.empty()) throw UsageError("the filters leave no fault (see: list faults)");
  return faults;
}

}  // namespace

int self_test_command(const Options& options) {
  const Output output(options);
  const std::vector<PlantedFault> faults = chosen_faults(options);
  current_overrides();  // They do not apply here, but a bad one is an error everywhere.
  Setup setup = set_up(options);
  Judgement whole;
  Json rows = Json::array();
  std::map<std::string, size_t> counts;
  const auto show = [&](const Json& row) {
    const std::string result = row["result"];
    const bool good = result == "caught" || result == "clean" || result == "skipped";
    const Verdict otherwise = result == "host-fault" ? Verdict::degraded : Verdict::unsafe;
    if (!good)
      whole.worsen(result == "not-run" ? Verdict::unverified : otherwise,
                   row["id"].get<std::string>() + ": " + result);
    const Json& choices = row["selection"];
    const std::string chosen = choices.size() != 1            ? ""
                               : choices[0]["impl"].is_null() ? "-> none"
                                                              : "-> " + choices[0]["impl"].get<std::string>();
    output.text(fmt::format(
        "  {} {:<22} {:<16} {:.100}\n",
        paint(fmt::format("{:<11}", result), good ? Verdict::safe : Verdict::unsafe, output.colour()),
        row["id"].get<std::string>(), chosen, one_line(row["detail"].get<std::string>())));
    ++counts[result];
    rows.push_back(row);
  };
  for_usable_targets(setup, whole, [&](const Target& target) {
    output.text(
        fmt::format("{}  {} ({})\n", target.report.id, one_line(target.report.name), target.report.evidence));
    SelfTest test(options, target);
    show(test.control());
    for (const PlantedFault& fault : faults) show(test.plant(fault));
  });
  const size_t planted = counts["caught"] + counts["missed"] + counts["not-avoided"];
  if (planted == 0) whole.worsen(Verdict::unverified, "no fault could be planted");
  const bool passed = whole.verdict <= Verdict::degraded;
  output.both(
      fmt::format("self-test {}: {} of {} caught and avoided{}{}\n", passed ? "passed" : "did not pass",
                  counts["caught"], count_of(planted, "planted fault"), whole.reason.empty() ? "" : "; ",
                  one_line(whole.reason)),
      dump_json({{"schema_version", kSchemaVersion},
                 {"passed", passed},
                 {"backend", setup.backend},
                 {"faults", rows}},
                2) +
          "\n");
  return exit_code(whole.verdict, false);
}

}  // namespace fmoe
