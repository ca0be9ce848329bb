#include "reports/junit.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "reports/escape.hpp"
#include "reports/served.hpp"
#include "reports/summary.hpp"

namespace fmoe {
namespace {

// What a test's element holds. Nothing for a pass.
std::string element_for(Status status) {
  if (status == Status::pass) return "";
  if (status == Status::skip) return "skipped";
  return status == Status::fail ? "failure" : "error";
}

// A run of tests, with the counts that their parent element carries.
struct JunitTests {
  void add(const std::string& classname, const std::string& name, const CaseResult& result) {
    // A reader would fail the job on any failure, whatever the exit code.
    if (!result.accepted.empty()) {
      return add(classname, name,
                 {.status = Status::skip,
                  .detail = fmt::format("accepted ({}): {}", result.accepted, result.detail),
                  .seconds = result.seconds,
                  .reproduce = result.reproduce});
    }
    const std::string element = element_for(result.status);
    ++counts[element];
    seconds += result.seconds;
    xml += fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.3f}")", escape_markup(classname),
                       escape_markup(name), result.seconds);
    if (result.status == Status::pass) {
      xml += "/>\n";
      return;
    }
    xml += fmt::format("><{0} message=\"{1}\"{2}>{1}{3}</{0}></testcase>\n", element,
                       escape_markup(result.detail),
                       result.failed() ? " type=\"" + name_of(result.status) + "\"" : "",
                       result.reproduce.empty() ? "" : "\nRepeat with: " + escape_markup(result.reproduce));
  }

  void add_suite(const std::string& name, const std::string& created, const JunitTests& tests) {
    if (tests.xml.empty()) return;
    for (const auto& [element, count] : tests.counts) counts[element] += count;
    seconds += tests.seconds;
    const std::string timestamp =
        " timestamp=\"" + escape_markup(created.substr(0, created.find('Z'))) + "\"";
    xml += fmt::format("  <testsuite name=\"{}\" {}{}>\n{}  </testsuite>\n", escape_markup(name),
                       tests.attributes(), created.empty() ? "" : timestamp, tests.xml);
  }

  std::string attributes() const {
    const auto [passed, failures, errors, skipped] =
        std::array{counts.at(""), counts.at("failure"), counts.at("error"), counts.at("skipped")};
    return fmt::format(R"(tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}")",
                       passed + failures + errors + skipped, failures, errors, skipped, seconds);
  }

  std::map<std::string, size_t> counts = {
      {"", 0}, {"failure", 0}, {"error", 0}, {"skipped", 0}};  // By element.
  double seconds = 0;
  std::string xml;
};

JunitTests tests_beyond_cases(const Report& report) {
  JunitTests tests;
  // Numbered where need be, since some readers keep only the first of equal names.
  std::map<std::string, int> uses;
  const auto add = [&](const std::string& name, Status status, const std::string& detail,
                       const std::string& accepted = "") {
    const int use = ++uses[name];
    tests.add("fmoe-doctor", use > 1 ? fmt::format("{} #{}", name, use) : name,
              {.status = status, .detail = detail, .accepted = accepted});
  };
  const bool a_case_failed = std::ranges::any_of(
      report.cases, [](const CaseResult& result) { return result.failed() && result.accepted.empty(); });
  if (report.verdict == Verdict::unverified && !is_probe(report)) {
    add("verdict", Status::crash, "unverified: " + report.reason);
  } else if (report.verdict == Verdict::unsafe && !a_case_failed) {
    add("verdict", Status::fail, "unsafe: " + report.reason);
  } else if (report.cases.empty()) {
    add(is_probe(report) ? "installation" : "verdict", Status::pass, "");
  }
  for (const Finding& finding : report.findings) {
    if (finding.severity == Severity::error)
      add("finding " + finding.id, Status::fail, finding.message + " " + finding.fix, finding.accepted);
  }
  for (const Change& change : report.gate.value_or(GateResult{}).changes) {
    if (change.fails_gate() && change.kind != ChangeKind::failure)
      add(fmt::format("gate {} {}", name_of(change.kind), change.device), Status::fail, change.message);
  }
  return tests;
}

JunitTests tests_of_served(const Report& report) {
  JunitTests tests;
  for (const Served& result : report.served) {
    Status status = result.status == ServedStatus::pass ? Status::pass : Status::skip;
    if (result.status == ServedStatus::fail) status = Status::fail;
    const bool has_way_round = status == Status::fail && layer_verdict(report, result) == Verdict::degraded;
    tests.add(
        "served." + result.engine,
        fmt::format("{} {}: {}", result.device, layout_name(result), served_name(result)),
        {.status = status,
         .detail =
             result.reason + (has_way_round ? "; start it with " + served_advice(report, result.engine) : ""),
         .accepted = status == Status::fail && report.has_only_accepted_failures() ? "see its cases" : ""});
  }
  return tests;
}

// A suite without tests, so that the counts are those of the cases.
std::string not_checked_suite(const std::vector<NotChecked>& omissions) {
  if (omissions.empty()) return "";
  std::string lines;
  for (const NotChecked& omission : omissions)
    lines +=
        escape_markup(trim(fmt::format("{} {}: {}", omission.device, omission.what, omission.why))) + "\n";
  return fmt::format(
      "  <testsuite name=\"not checked\" {}>\n    <system-out>{}</system-out>\n  </testsuite>\n",
      JunitTests().attributes(), lines);
}

}  // namespace

std::string render_junit(const Report& report) {
  JunitTests all;
  all.add_suite("fmoe-doctor", report.created, tests_beyond_cases(report));
  all.add_suite("served", report.created, tests_of_served(report));
  for (const CaseGroup& group : group_cases(report)) {
    JunitTests tests;
    for (const CaseResult* result : group.cases)
      tests.add(group.op + "." + group.impl, group.device + " " + result->id, *result);
    all.add_suite(group.device + " " + group.key(), report.created, tests);
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"fmoe-doctor\" {}>\n{}</testsuites>\n",
      all.attributes(), all.xml + not_checked_suite(report.not_checked));
}

}  // namespace fmoe
