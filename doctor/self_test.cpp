#include "doctor/self_test.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/setup.hpp"
#include "harness/harness.hpp"
#include "selection/outcomes.hpp"
#include "selection/select.hpp"
#include "suites/faults.hpp"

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
  SelfTest(const Request& request, const Target& target) : m_request(request), m_target(target) {}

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
    RunOptions planned = run_options_for(fault.level, fmt::format("{}/*/*/{}", fault.op, fault.cases));
    planned.fault = fault.id;
    if (fault.kernel == KernelFault::launch_hangs)
      planned.timeout_seconds = m_request.timeout.value_or(kSecondsForAHang);
    const Attempt attempt = run(planned);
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
    RunOptions planned = run_options(m_request);
    planned.progress = nullptr;
    planned.level = level;
    planned.only = {only};
    planned.skip = m_broken;
    planned.stop_at_first_failure = true;
    return planned;
  }

  Attempt run(const RunOptions& planned) const {
    const std::vector<CaseResult> cases = run_cases({m_target}, planned).cases;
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

  const Request& m_request;
  const Target& m_target;
  std::vector<std::string> m_broken;
};

std::vector<PlantedFault> chosen_faults(const Request& request) {
  std::vector<PlantedFault> faults = planted_faults();
  std::erase_if(faults,
                [&](const PlantedFault& fault) { return !passes_filters(fault.id, run_options(request)); });
  if (faults.empty()) throw UsageError("the filters leave no fault (see: list faults)");
  return faults;
}

}  // namespace

SelfTestReport perform_self_test(const Request& request, const SelfTestListener& listener) {
  const std::vector<PlantedFault> faults = chosen_faults(request);
  current_overrides();  // They do not apply here, but a bad one is an error everywhere.
  Setup setup = set_up(request);
  SelfTestReport report{.backend = setup.backend};
  const auto add = [&](const Json& row) {
    const std::string result = row["result"];
    const bool is_good = result == "caught" || result == "clean" || result == "skipped";
    const Verdict otherwise = result == "host-fault" ? Verdict::degraded : Verdict::unsafe;
    if (!is_good) {
      report.judgement.worsen(result == "not-run" ? Verdict::unverified : otherwise,
                              row["id"].get<std::string>() + ": " + result);
    }
    if (result == "caught") ++report.caught;
    if (result == "caught" || result == "missed" || result == "not-avoided") ++report.planted;
    report.rows.push_back(row);
    listener.on_row(row, is_good);
  };
  for_usable_targets(setup, report.judgement, [&](const Target& target) {
    listener.on_device(target.report);
    SelfTest test(request, target);
    add(test.control());
    for (const PlantedFault& fault : faults) add(test.plant(fault));
  });
  if (report.planted == 0) report.judgement.worsen(Verdict::unverified, "no fault could be planted");
  return report;
}

}  // namespace fmoe
