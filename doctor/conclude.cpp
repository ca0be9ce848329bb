#include "doctor/conclude.hpp"

#include "core/text.hpp"
#include "doctor/coverage.hpp"
#include "doctor/device_findings.hpp"
#include "doctor/named_cases.hpp"
#include "doctor/omissions.hpp"
#include "doctor/reach.hpp"
#include "selection/outcomes.hpp"
#include "selection/verdict.hpp"

namespace fmoe {
namespace {

// A failure stands even when this check was not given the adapter whose path failed.
std::vector<Implementation> with_those_that_failed(std::vector<Implementation> all,
                                                   const DeviceRecord& before) {
  for (const Outcome& outcome : before.outcomes) {
    if (!outcome.failures.empty() &&
        std::ranges::count(all, outcome.implementation.key(), &Implementation::key) == 0)
      all.push_back(outcome.implementation);
  }
  return all;
}

// Why the device's passes are not enough for a verdict. Empty when they are.
std::string hindrance_on(const std::string& device, const Evidence& evidence, const DeviceCases& cases) {
  for (const Unrun& path : evidence.unrun) {
    if (path.device == device && path.leaves_unverified)
      return subject_of(path) + " could not be tried: " + path.why;
  }
  for (const Implementation& plugin : evidence.implementations) {
    if (plugin.role != Role::plugin) continue;
    std::set<Status> on_tokens;
    for (const auto& [test, result] : cases.results_of(plugin)) {
      if (test->shape.value("tokens", 1) > 0) on_tokens.insert(result->status);
    }
    if (on_tokens == std::set{Status::skip}) return plugin.key() + " skipped every case that has a token";
  }
  return "";
}

DeviceRecord gather(const DeviceReport& device, const Evidence& evidence, const DeviceRecord& before,
                    Report& report) {
  DeviceRecord now{.device = device, .complete = true, .checked = report.created, .level = report.level};
  now.at_other_seeds = add_standing_failures(device.id, before.outcomes, report.cases, before.at_other_seeds);
  const std::vector<Implementation> implementations =
      with_those_that_failed(evidence.implementations, before);
  // Whoever names a case asks about it, whether or not a model reaches it.
  const DeviceCases cases(device.id, report.cases, evidence.model, evidence.named_cases.empty());
  // After a stop, the cases that a model does reach may never have run.
  if (!evidence.stopped_at_failures) mark_reach(cases, implementations);
  now.outcomes = tally(device.id, implementations, report.cases);
  keep_timings(before.outcomes, now.outcomes);
  now.device.hindered = hindrance_on(device.id, evidence, cases);
  for (const CaseResult& result : report.cases) {
    if (result.device == device.id && result.status == Status::skip &&
        result.detail.starts_with("not run after "))
      now.device.cut_short = "some cases were " + result.detail;
  }
  now.device.coverage = coverage_of(now, cases, evidence.overrides, before);
  now.not_checked = device_omissions(now.device, now.outcomes, evidence.unrun);
  std::ranges::copy_if(evidence.omissions, std::back_inserter(now.not_checked),
                       [](const NotChecked& omission) { return omission.kind != Omission::device; });
  now.selection = decide(now.device, now.outcomes, evidence.overrides).choices;
  return now;
}

}  // namespace

Conclusion conclude(Report& report, const Evidence& evidence, const Record& earlier) {
  const DeviceFindings findings(report, earlier);
  Conclusion conclusion{.implementations = evidence.implementations, .host_findings = findings.of_host()};
  Judgement whole;
  if (report.devices.empty()) whole.worsen(Verdict::unverified, "no GPU could be exercised");
  report.not_checked = evidence.omissions;
  for (const DeviceReport& device : std::exchange(report.devices, {})) {
    const auto known = earlier.devices.find(device.uuid);
    DeviceRecord now =
        gather(device, evidence, known == earlier.devices.end() ? DeviceRecord{} : known->second, report);
    now.findings = findings.of(now.device);
    whole.worsen(judge_device(now, evidence.overrides, evidence.model, report));
    conclusion.devices.push_back(std::move(now));
  }
  weigh_named_cases(whole, report, {.cases = evidence.named_cases});
  whole.give_to(report);
  return conclusion;
}

}  // namespace fmoe
