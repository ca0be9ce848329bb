#include "reports/junit.hpp"

#include <fmt/format.h>

#include "reports/escape.hpp"
#include "reports/summary.hpp"

namespace fmoe {
namespace {

// A run of tests, with the counts that their parent element carries.
struct JunitTests {
  void add(const std::string& classname, const std::string& name, const CaseResult& result) {
    ++counts.at(static_cast<size_t>(result.status));
    seconds += result.seconds;
    xml += fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.3f}")", escape_markup(classname),
                       escape_markup(name), result.seconds);
    if (result.status == Status::pass) {
      xml += "/>\n";
      return;
    }
    constexpr std::array kElements = {"skipped", "", "error", "error", "failure"};
    xml += fmt::format("><{0} message=\"{1}\"{2}>{1}{3}</{0}></testcase>\n",
                       kElements.at(static_cast<size_t>(result.status)), escape_markup(result.detail),
                       result.failed() ? " type=\"" + name_of(result.status) + "\"" : "",
                       result.reproduce.empty() ? "" : "\nRepeat with: " + escape_markup(result.reproduce));
  }

  void add_suite(const std::string& name, const std::string& created, const JunitTests& tests) {
    if (tests.xml.empty()) return;
    for (size_t i = 0; i < counts.size(); ++i) counts.at(i) += tests.counts.at(i);
    seconds += tests.seconds;
    const std::string timestamp =
        " timestamp=\"" + escape_markup(created.substr(0, created.find('Z'))) + "\"";
    xml += fmt::format("  <testsuite name=\"{}\" {}{}>\n{}  </testsuite>\n", escape_markup(name),
                       tests.attributes(), created.empty() ? "" : timestamp, tests.xml);
  }

  std::string attributes() const {
    const auto [skipped, passed, timeouts, crashes, failures] = counts;
    return fmt::format(R"(tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}")",
                       skipped + passed + timeouts + crashes + failures, failures, timeouts + crashes,
                       skipped, seconds);
  }

  std::array<size_t, 5> counts{};  // By Status.
  double seconds = 0;
  std::string xml;
};

JunitTests tests_beyond_cases(const Report& report) {
  JunitTests tests;
  // Numbered where need be, since some readers keep only the first of equal names.
  std::map<std::string, int> uses;
  const auto add = [&](const std::string& name, Status status, const std::string& detail) {
    const int use = ++uses[name];
    tests.add("fmoe-doctor", use > 1 ? fmt::format("{} #{}", name, use) : name,
              {.status = status, .detail = detail});
  };
  const bool a_case_failed = std::ranges::any_of(report.cases, &CaseResult::failed);
  if (report.verdict == Verdict::unverified && !is_probe(report)) {
    add("verdict", Status::crash, "unverified: " + report.reason);
  } else if (report.verdict == Verdict::unsafe && !a_case_failed) {
    add("verdict", Status::fail, "unsafe: " + report.reason);
  } else if (report.cases.empty()) {
    add(is_probe(report) ? "installation" : "verdict", Status::pass, "");
  }
  for (const Finding& finding : report.findings) {
    if (finding.severity == Severity::error)
      add("finding " + finding.id, Status::fail, finding.message + " " + finding.fix);
  }
  for (const Change& change : report.gate.value_or(GateResult{}).changes) {
    if (change.fails_gate() && change.kind != ChangeKind::failure)
      add(fmt::format("gate {} {}", name_of(change.kind), change.device), Status::fail, change.message);
  }
  return tests;
}

}  // namespace

std::string render_junit(const Report& report) {
  JunitTests all;
  all.add_suite("fmoe-doctor", report.created, tests_beyond_cases(report));
  for (const CaseGroup& group : group_cases(report)) {
    JunitTests tests;
    for (const CaseResult* result : group.cases)
      tests.add(group.op + "." + group.impl, group.device + " " + result->id, *result);
    all.add_suite(group.device + " " + group.key(), report.created, tests);
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"fmoe-doctor\" {}>\n{}</testsuites>\n",
      all.attributes(), all.xml);
}

}  // namespace fmoe
