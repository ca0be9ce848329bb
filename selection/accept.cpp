#include "selection/accept.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

Finding finding_about(const Acceptance& entry, size_t matches, bool has_expired) {
  Finding finding{
      .evidence = {
          {"match", entry.match}, {"reason", entry.reason}, {"until", entry.until}, {"matches", matches}}};
  if (has_expired) {
    finding.id = "acceptance-expired";
    finding.severity = Severity::warning;
    finding.message =
        fmt::format("{} was accepted only until {}: {}", entry.match, entry.until, entry.reason);
    finding.fix = "Remove the entry, or give it a later day.";
  } else if (matches == 0) {
    finding.id = "acceptance-unused";
    finding.message = fmt::format("{} is accepted, but matches no failure here", entry.match);
    finding.fix = "Remove the entry once no host needs it.";
  } else {
    finding.id = "failure-accepted";
    finding.severity = Severity::warning;
    finding.message = fmt::format("{} of {}, until {}: {}", count_of(matches, "failure"), entry.match,
                                  entry.until, entry.reason);
  }
  return finding;
}

size_t mark_matches(const Acceptance& entry, Report& report) {
  size_t matches = 0;
  const auto mark = [&](auto& failure) {
    // An id can hold a glob's own characters, and is often pasted whole.
    if (failure.id != entry.match && !glob_match(entry.match, failure.id)) return;
    failure.accepted = entry.reason;
    ++matches;
  };
  for (CaseResult& result : report.cases) {
    if (result.failed()) mark(result);
  }
  for (Finding& finding : report.findings) {
    if (finding.severity == Severity::error) mark(finding);
  }
  return matches;
}

void lift_verdict(Report& report) {
  const bool is_whole = report.also_unverified.empty();
  report.verdict = is_whole ? Verdict::degraded : Verdict::unverified;
  report.reason =
      is_whole ? "accepted: " + report.reason : "the failures are accepted, but " + report.also_unverified;
  for (DeviceReport& device : report.devices) device.verdict = std::min(device.verdict, report.verdict);
}

}  // namespace

bool is_about_acceptance(const Finding& finding) {
  return matches_any({"acceptance-*", "failure-accepted"}, finding.id);
}

void apply_acceptances(const std::vector<Acceptance>& entries, const std::string& today, Report& report) {
  if (entries.empty()) return;
  // A saved report may carry what another file accepted, on another day.
  for (CaseResult& result : report.cases) result.accepted.clear();
  for (Finding& finding : report.findings) finding.accepted.clear();
  std::vector<Finding> about_entries;
  for (const Acceptance& entry : entries) {
    const bool has_expired = entry.until < today;
    about_entries.push_back(finding_about(entry, has_expired ? 0 : mark_matches(entry, report), has_expired));
  }
  std::erase_if(report.findings, is_about_acceptance);
  report.findings.insert(report.findings.end(), about_entries.begin(), about_entries.end());
  if (report.verdict == Verdict::unsafe && report.has_only_accepted_failures()) lift_verdict(report);
}

}  // namespace fmoe
