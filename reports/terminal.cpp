#include "reports/terminal.hpp"

#include <unistd.h>

#include <fmt/format.h>

#include "core/text.hpp"
#include "reports/liberties.hpp"
#include "reports/not_checked.hpp"
#include "reports/pages.hpp"
#include "reports/served.hpp"
#include "reports/stack.hpp"
#include "reports/summary.hpp"

namespace fmoe {
namespace {

class Screen {
 public:
  Screen(const Report& report, bool colour)
      : m_report(report), m_groups(group_cases(report)), m_colour(colour) {
    is_of_a_layer(report) ? describe_layer() : describe_host();
    text += render_findings(report.findings, colour);
    failures();
    if (is_of_a_layer(report)) layer_advice();
    if (report.gate) text += "\n" + to_terminal(gate_document(*report.gate), colour);
  }

  std::string text;

 private:
  // Arguments can hold text from drivers and compilers, so each is made safe.
  template <typename... Arguments>
  void line(const char* format, const Arguments&... arguments) {
    text += fmt::format(fmt::runtime(format), one_line(fmt::to_string(arguments))...) + "\n";
  }

  void describe_host() {
    headline();
    for (const DeviceReport& device : m_report.devices) describe(device);
  }

  void describe_layer() {
    text += paint(name_of(m_report.verdict), m_report.verdict, m_colour);
    line("  {}; {}", served_headline(m_report), describe_scope(m_report));
    const auto is_shown_below = [&](const Served& result) {
      return result.status == ServedStatus::unverified && m_report.reason.ends_with(result.reason);
    };
    if (!m_report.reason.empty() && std::ranges::none_of(m_report.served, is_shown_below))
      line("{}", m_report.reason);
    text += "\n" + served_lines(m_report, m_colour);
  }

  void layer_advice() {
    text += "\n";
    if (const std::string advice = served_advice(m_report, m_report.served.front().engine); !advice.empty())
      line("  Start it with:  {}", advice);
    if (m_report.from_record)
      line("  Checked:        {}, level {}", m_report.created, name_of(m_report.level));
    std::vector<std::string> omitted;
    for (const NotChecked& omission : m_report.not_checked) add_once(omitted, omission.what);
    line("  Not checked:    {}", join(omitted, ", "));
  }

  void headline() {
    text += paint(name_of(m_report.verdict), m_report.verdict, m_colour);
    line("  {}", describe_scope(m_report));
    if (!m_report.reason.empty()) line("{}", m_report.reason);
    text += "\n";

    if (!m_report.served.empty()) line("layer   {}", served_headline(m_report));
    if (const std::string host = fact(m_report, "/host/name"); !host.empty())
      line("host    {}, {}", host, fact(m_report, "/host/os"));
    if (const std::string stack = stack_in_brief(m_report); !stack.empty()) line("stack   {}", stack);
    if (!m_report.injected.empty()) line("fault   {} (injected)", join(m_report.injected, ", "));
    if (m_report.from_record && !m_report.created.empty())
      line("record  checked {}, level {}", m_report.created, name_of(m_report.level));
    if (!m_report.from_record && !m_report.cases.empty()) line("cases   {}", describe_counts(m_report));
    for (const std::string& omitted : not_checked_in_brief(m_report.not_checked))
      line("not checked: {}", omitted);
    for (const std::string& granted : liberties_in_brief(m_report)) line("granted {}", granted);
  }

  void describe(const DeviceReport& device) {
    text += "\n";
    line("{}  {} ({}, {}): {}", device.id, device.name, device.arch, device.evidence,
         name_of(device.verdict));
    if (!device.not_run.empty()) line("  not checked: {}", device.not_run);
    for (const Choice& choice : m_report.selection) {
      if (choice.device != device.id) continue;
      text += fmt::format("  {:<21} ", one_line(choice.op));
      const std::string none = choice.engine.empty() ? "none" : choice.engine + ": none";
      text += paint(fmt::format("{:<19}", one_line(choice.impl.value_or(none))), choice.verdict, m_colour);
      line(" {}", choice.reason);
      if (const std::string needs = describe_needs(choice); !needs.empty())
        line("  {:<21} needs {}", "", needs);
    }
    describe_plugins(device);
    if (!device.coverage.models.empty()) line("  {:<21} {}", "models", join(device.coverage.models, ", "));
  }

  void describe_plugins(const DeviceReport& device) {
    for (const CaseGroup& group : m_groups) {
      if (group.device != device.id || !group.impl.starts_with("plugin.")) continue;
      line("  {:<21} {:<19} {} passed, {} failed, {} skipped", group.op, group.impl, group.passed,
           group.failures.size(), group.skipped);
    }
  }

  // The first of each implementation; the report has them all.
  void failures() {
    for (const CaseGroup& group : m_groups) {
      if (group.failures.empty()) continue;
      // An accepted failure must not stand in front of a new one.
      const auto unaccepted = std::ranges::find(group.failures, "", &CaseResult::accepted);
      const CaseResult& first = unaccepted == group.failures.end() ? *group.failures.front() : **unaccepted;
      text += "\n" + paint(name_of(first.status), Verdict::unsafe, m_colour);
      line(" {} on {}", first.id, first.device);
      line("  {}", first.detail);
      if (!first.accepted.empty()) line("  accepted: {}", first.accepted);
      if (!first.reached_by_presets) line("  no preset reaches it; --model says whether yours does");
      if (first.intermittent)
        line("  intermittent{}",
             m_report.partial ? "" : ": it stays in the record until `fmoe-doctor forget`");
      line("  repeat: {}", first.reproduce);
      if (group.failures.size() > 1)
        line("  {} failed in all; --json lists each", count_of(group.failures.size(), "case"));
    }
  }

  const Report& m_report;
  std::vector<CaseGroup> m_groups;
  bool m_colour;
};

}  // namespace

bool wants_colour(int descriptor) {
  return isatty(descriptor) != 0 && !variable("NO_COLOR") && variable("TERM") != "dumb";
}

std::string render_findings(const std::vector<Finding>& findings, bool colour) {
  std::string text;
  for (const Finding& finding : findings) {
    if (!finding.caused_by.empty()) {
      text += fmt::format("  and so {}: {}\n", one_line(finding.id), one_line(finding.message));
      continue;
    }
    text += fmt::format("\n{} {}: {}\n", paint(name_of(finding.severity), tone_of(finding.severity), colour),
                        one_line(finding.id), one_line(finding.message));
    if (!finding.accepted.empty()) text += fmt::format("  accepted: {}\n", one_line(finding.accepted));
    if (!finding.fix.empty()) text += fmt::format("  fix: {}\n", one_line(finding.fix));
    if (const std::string link = text_at(finding.evidence, "/upstream"); !link.empty())
      text += fmt::format("  see: {}\n", one_line(link));
  }
  return text;
}

std::string render_terminal(const Report& report, bool colour) { return Screen(report, colour).text; }

}  // namespace fmoe
