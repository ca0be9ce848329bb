#include "reports/summary.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {

Verdict CaseGroup::tone() const {
  if (!failures.empty()) return Verdict::unsafe;
  return passed > 0 ? Verdict::safe : Verdict::unverified;
}

std::vector<CaseGroup> group_cases(const Report& report) {
  std::vector<CaseGroup> groups;
  std::map<std::array<std::string_view, 3>, size_t> places;
  for (const CaseResult& result : report.cases) {
    const size_t place =
        places.try_emplace({result.device, result.op, result.impl}, groups.size()).first->second;
    if (place == groups.size()) groups.push_back({result.device, result.op, result.impl});
    CaseGroup& group = groups[place];
    group.cases.push_back(&result);
    if (result.failed()) {
      group.failures.push_back(&result);
    } else {
      ++(result.status == Status::pass ? group.passed : group.skipped);
    }
  }
  return groups;
}

std::string describe_scope(const Report& report) {
  if (is_probe(report)) return "from the installation alone; no kernel ran";
  const char* narrowed = report.hunt ? ", only the cases that the hunt drew" : ", only the cases that ran";
  return fmt::format("scope: {}{}{}", report.scope(), report.is_simulated() ? ", simulated" : "",
                     report.partial ? narrowed : "");
}

std::string describe_counts(const Report& report) {
  const auto passed = std::ranges::count(report.cases, Status::pass, &CaseResult::status);
  const auto skipped = std::ranges::count(report.cases, Status::skip, &CaseResult::status);
  const std::string which =
      report.hunt ? fmt::format("seed {}", report.seed) : "level " + name_of(report.level);
  return fmt::format("{} passed, {} failed, {} skipped; {}, {:.1f} s",
                     passed + (report.hunt ? report.hunt->unlisted_passes : 0),
                     std::ssize(report.cases) - passed - skipped, skipped, which, report.seconds);
}

std::string describe_needs(const Choice& choice) {
  if (choice.engine.empty()) return "";
  std::string needs;
  for (const auto& [name, value] : choice.variables) needs += fmt::format("{}={} ", name, shell_quote(value));
  return trim(needs + join(choice.arguments, " "));
}

std::string subject_of(const Choice& choice) {
  return choice.engine.empty() ? choice.op : fmt::format("{} ({})", choice.op, choice.engine);
}

Verdict tone_of(Severity severity) {
  if (severity == Severity::error) return Verdict::unsafe;
  return severity == Severity::warning ? Verdict::degraded : Verdict::safe;
}

bool is_probe(const Report& report) {
  return report.partial && report.fingerprint.empty() && report.devices.empty();
}

std::time_t seconds_since_epoch(const std::string& utc) {
  std::tm time{};
  return strptime(utc.c_str(), "%Y-%m-%dT%H:%M:%SZ", &time) != nullptr ? timegm(&time) : 0;
}

}  // namespace fmoe
