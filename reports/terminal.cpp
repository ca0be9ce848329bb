#include "reports/terminal.hpp"

#include <unistd.h>

#include <fmt/format.h>

#include "core/sorting.hpp"
#include "core/text.hpp"
#include "reports/failure_groups.hpp"
#include "reports/liberties.hpp"
#include "reports/not_checked.hpp"
#include "reports/pages.hpp"
#include "reports/served.hpp"
#include "reports/stack.hpp"
#include "reports/summary.hpp"
#include "spec/case_id.hpp"

namespace fmoe {
namespace {

// Where the reasons start in a device's table.
constexpr size_t kReasonColumn = 44;
constexpr size_t kMostNotesWhenClipped = 2;

// A rank: each leaves out what the one before it does, and more.
enum class Brevity {
  whole,
  without_passes,  // Only the worst device has a table, and what passed is not in it.
  one_in_full,     // Each failure but the first has one line, as has each finding that is only a note.
  clipped,         // Long lines are cut, and so are lists.
};

struct Abridgement {
  Brevity brevity = Brevity::whole;
  size_t most_items = SIZE_MAX;  // In each list.
};

class Screen {
 public:
  Screen(const Report& report, const std::vector<FailureGroup>& failures, bool colour, size_t columns,
         Abridgement how)
      : m_report(report), m_failures(failures), m_colour(colour), m_columns(columns), m_how(how) {
    is_of_a_layer(report) ? describe_layer() : describe_host();
    describe_findings();
    describe_failures();
    if (is_of_a_layer(report)) layer_advice();
    if (report.gate) describe_gate(*report.gate);
  }

  std::string text;

 private:
  bool is_at_least(Brevity brevity) const { return m_how.brevity >= brevity; }

  // Arguments can hold text from drivers and compilers, so each is made safe.
  template <typename... Arguments>
  static std::string safe(const char* format, const Arguments&... arguments) {
    return fmt::format(fmt::runtime(format), one_line(fmt::to_string(arguments))...);
  }

  void add(const std::string& row, size_t hang = 4) {
    text += is_at_least(Brevity::clipped) ? clipped(row, m_columns) : wrapped(row, m_columns, hang);
  }

  // For the line that matters most in its part, which keeps a few rows for as long as lists keep a few items.
  void add_foremost(const std::string& row) {
    if (!is_at_least(Brevity::clipped) || m_how.most_items < 2) return add(row);
    std::string kept = clipped(row, m_columns * 5 / 2);
    kept.pop_back();
    text += wrapped(kept, m_columns, 4);
  }

  template <typename... Arguments>
  void line(const char* format, const Arguments&... arguments) {
    add(safe(format, arguments...), format[0] == ' ' ? 4 : 8);
  }

  // For what another renderer has made safe already.
  void add_lines(std::string_view lines) {
    for (size_t end = 0; !lines.empty(); lines.remove_prefix(std::min(end + 1, lines.size()))) {
      end = std::min(lines.find('\n'), lines.size());
      add(std::string(lines.substr(0, end)));
    }
  }

  // Cuts the list to length, and returns how many went.
  template <typename Item>
  size_t shorten(std::vector<Item>& items) const {
    // The line that counts them would take the place of one.
    if (items.size() <= m_how.most_items || items.size() == m_how.most_items + 1) return 0;
    const size_t more = items.size() - m_how.most_items;
    items.resize(m_how.most_items);
    return more;
  }

  void describe_host() {
    headline();
    if (m_report.devices.empty()) return;
    if (!is_at_least(Brevity::without_passes)) {
      for (const DeviceReport& device : m_report.devices) describe(device);
      return;
    }
    const DeviceReport& worst = *std::ranges::max_element(m_report.devices, {}, &DeviceReport::verdict);
    describe(worst);
    std::map<Verdict, std::vector<std::string>, std::greater<>> others;
    for (const DeviceReport& device : m_report.devices) {
      if (&device != &worst) others[device.verdict].push_back(device.id);
    }
    std::vector<std::string> parts;
    parts.reserve(others.size());
    for (const auto& [verdict, ids] : others) parts.push_back(name_of(verdict) + ": " + join(ids, ", "));
    if (!parts.empty()) line("others  {}", join(parts, "; "));
  }

  void describe_layer() {
    add(paint(name_of(m_report.verdict), m_report.verdict, m_colour) +
        safe("  {}; {}", served_headline(m_report), describe_scope(m_report)));
    const auto is_shown_below = [&](const Served& result) {
      return result.status == ServedStatus::unverified && m_report.reason.ends_with(result.reason);
    };
    if (!m_report.reason.empty() && std::ranges::none_of(m_report.served, is_shown_below))
      add(one_line(m_report.reason), 0);
    text += "\n";
    std::vector<std::string> results = split(served_lines(m_report, m_colour), '\n');
    const size_t more = shorten(results);
    for (const std::string& result : results) add(result);
    if (more > 0) line("  and {} more results", more);
  }

  void layer_advice() {
    text += "\n";
    if (const std::string advice = served_advice(m_report, m_report.served.front().engine); !advice.empty())
      text += continued(safe("  Start it with:  {}", advice), m_columns);
    if (m_report.from_record && !m_report.created.empty())
      line("  Checked:        {}, level {}", m_report.created, name_of(m_report.level));
    std::vector<std::string> omitted;
    for (const NotChecked& omission : m_report.not_checked) add_once(omitted, omission.what);
    add(safe("  Not checked:    {}", join(omitted, ", ")), 18);
  }

  void headline() {
    add(paint(name_of(m_report.verdict), m_report.verdict, m_colour) +
        safe("  {}", describe_scope(m_report)));
    if (!m_report.reason.empty()) add(one_line(m_report.reason), 0);
    if (!is_at_least(Brevity::clipped)) text += "\n";

    if (!m_report.served.empty()) line("layer   {}", served_headline(m_report));
    if (!is_at_least(Brevity::one_in_full)) {
      if (const std::string host = fact(m_report, "/host/name"); !host.empty())
        line("host    {}, {}", host, fact(m_report, "/host/os"));
      if (const std::string stack = stack_in_brief(m_report); !stack.empty()) line("stack   {}", stack);
    }
    if (!m_report.injected.empty()) line("fault   {} (injected)", join(m_report.injected, ", "));
    if (m_report.from_record && !m_report.created.empty())
      line("record  checked {}, level {}", m_report.created, name_of(m_report.level));
    if (!m_report.from_record && !m_report.cases.empty()) line("cases   {}", describe_counts(m_report));
    std::vector<std::string> omissions = not_checked_in_brief(m_report.not_checked);
    if (is_at_least(Brevity::clipped) && !omissions.empty()) omissions = {join(omissions, "; ")};
    for (const std::string& omitted : omissions) line("not checked: {}", omitted);
    if (is_at_least(Brevity::without_passes)) return;
    for (const std::string& granted : liberties_in_brief(m_report)) line("granted {}", granted);
  }

  void describe(const DeviceReport& device) {
    text += "\n";
    line("{}  {} ({}, {}): {}", device.id, device.name, device.arch, device.evidence,
         name_of(device.verdict));
    if (!device.not_run.empty()) line("  not checked: {}", device.not_run);
    std::vector<const Choice*> choices;
    size_t passed = 0;
    for (const Choice& choice : m_report.selection) {
      if (choice.device != device.id) continue;
      if (is_at_least(Brevity::without_passes) && choice.verdict == Verdict::safe) {
        ++passed;
      } else {
        choices.push_back(&choice);
      }
    }
    if (is_at_least(Brevity::without_passes)) sort_falling(choices, &Choice::verdict);
    const size_t more = shorten(choices);
    for (const Choice* choice : choices) describe(*choice);
    describe_plugins(device);
    if (more > 0) {
      add(fmt::format("  {}{} not safe{}", choices.empty() ? "" : "and ",
                      count_of(more, choices.empty() ? "operation" : "more operation"),
                      passed > 0 ? fmt::format("; {} passed", passed) : ""));
    } else if (passed > 0 && m_how.most_items > 1) {
      line("  {} passed", count_of(passed, choices.empty() ? "operation" : "other operation"));
    }
    if (!device.coverage.models.empty() && !is_at_least(Brevity::without_passes))
      add(safe("  {:<21} {}", "models", join(device.coverage.models, ", ")), 24);
  }

  void describe(const Choice& choice) {
    const std::string none = choice.engine.empty() ? "none" : choice.engine + ": none";
    add(safe("  {:<21} ", choice.op) +
            paint(safe("{:<19}", choice.impl.value_or(none)), choice.verdict, m_colour) +
            safe(" {}", choice.reason),
        kReasonColumn);
    if (const std::string needs = describe_needs(choice); !needs.empty())
      text += continued(safe("  {:<21} needs {}", "", needs), m_columns);
  }

  void describe_plugins(const DeviceReport& device) {
    if (is_at_least(Brevity::clipped)) return;
    for (const CaseGroup& group : group_cases(m_report)) {
      if (group.device != device.id || !group.impl.starts_with("plugin.")) continue;
      add(safe("  {:<21} {:<19} {} passed, {} failed, {} skipped", group.op, group.impl, group.passed,
               group.failures.size(), group.skipped),
          kReasonColumn);
    }
  }

  void describe_findings() {
    if (!is_at_least(Brevity::one_in_full)) return add_lines(render_findings(m_report.findings, m_colour));
    std::vector<Finding> findings = m_report.findings;
    std::erase_if(findings, [](const Finding& finding) { return !finding.caused_by.empty(); });
    sort_falling(findings, &Finding::severity);
    // Notes must not take the room that failures need.
    const auto graver =
        std::ranges::count_if(findings, [](const Finding& one) { return one.severity != Severity::note; });
    if (is_at_least(Brevity::clipped))
      findings.resize(std::min<size_t>(findings.size(), graver + kMostNotesWhenClipped));
    shorten(findings);
    if (!m_report.findings.empty() && m_how.most_items > 0) text += "\n";
    for (const Finding& finding : findings) {
      const std::string row = paint(name_of(finding.severity), tone_of(finding.severity), m_colour) +
                              safe(" {}: {}", finding.id, finding.message);
      if (finding.severity == Severity::note) {
        text += clipped(row, m_columns);
        continue;
      }
      &finding == &findings.front() ? add_foremost(row) : add(row);
      if (!finding.fix.empty() && m_how.most_items > 1) line("  fix: {}", finding.fix);
    }
    if (const size_t more = m_report.findings.size() - findings.size(); more > 0)
      line(findings.empty() ? "{}; --html or --json shows each" : "  and {}",
           count_of(more, findings.empty() ? "finding" : "more finding"));
  }

  void describe_failures() {
    std::vector<const FailureGroup*> rest;
    for (const FailureGroup& group : m_failures) {
      if (&group == &m_failures.front() || !is_at_least(Brevity::one_in_full)) {
        describe(group);
      } else {
        rest.push_back(&group);
      }
    }
    // `reproduce` takes the first failure, and does not follow a training step.
    if (!m_failures.empty() && !is_at_least(Brevity::one_in_full) &&
        !is_training_step(m_failures.front().first().id))
      line("  for a bug report: check with --json FILE, then `fmoe-doctor reproduce FILE --out DIR`");
    if (rest.empty()) return;
    const size_t more = shorten(rest);
    if (m_how.most_items > 1) text += "\n";
    for (const FailureGroup* group : rest) {
      const CaseResult& first = group->first();
      text += clipped(paint(name_of(first.status), Verdict::unsafe, m_colour) +
                          safe(" {} {}{}: {}", group->key(), group->summary(),
                               first.accepted.empty() ? "" : ", accepted", first.detail),
                      m_columns);
    }
    add(fmt::format("  {}--html or --json shows each, with its command",
                    more > 0 ? fmt::format("and {} more; ", more) : ""));
  }

  void describe(const FailureGroup& group) {
    const CaseResult& first = group.first();
    const std::string status = paint(name_of(first.status), Verdict::unsafe, m_colour);
    text += "\n";
    if (group.find != nullptr) {
      text += wrapped(paint("find", Verdict::unsafe, m_colour) + safe(" {} {}", group.key(), group.summary()),
                      m_columns, 4);
      add_foremost("  " + status + safe(" {} on {}", first.id, group.on_devices()));
    } else {
      add_foremost(status + safe(" {} on {}", first.id, group.on_devices()));
    }
    add_foremost(safe("  {}", first.detail));
    if (!first.accepted.empty()) line("  accepted: {}", first.accepted);
    if (!first.reached_by_presets) line("  no preset reaches it; --model says whether yours does");
    if (!group.caveat().empty()) line("  {}", group.caveat());
    const bool is_recorded = m_report.hunt ? m_report.hunt->recorded : !m_report.partial;
    if (first.intermittent && (is_recorded || group.caveat().empty()))
      line("  intermittent{}", is_recorded ? ": it stays in the record until `fmoe-doctor forget`" : "");
    describe_repeat(first.reproduce);
    if (group.find == nullptr && group.case_count() > 1)
      line("  {} failed in all; --json lists each", count_of(group.case_count(), "case"));
  }

  void describe_repeat(const std::string& command) {
    constexpr ptrdiff_t kMostRowsWhenClipped = 5;
    const std::string rows = continued(safe("  repeat: {}", command), m_columns);
    // Part of a command would do something else.
    const bool is_too_long =
        is_at_least(Brevity::clipped) && std::ranges::count(rows, '\n') > kMostRowsWhenClipped;
    text += is_too_long ? clipped("  --html or --json has the command that repeats it", m_columns) : rows;
  }

  void describe_gate(GateResult gate) {
    Document document = gate_document(gate);
    size_t more = 0;
    if (m_how.most_items != SIZE_MAX) {
      sort_falling(gate.changes, &Change::fails_gate);
      more = shorten(gate.changes) + std::exchange(gate.stack, {}).size();
      document.tables = gate_document(gate).tables;
    }
    text += "\n";
    for (const std::string& row : split(to_terminal(document, m_colour), '\n')) {
      if (!row.starts_with("  ") && !text.ends_with("\n\n")) text += "\n";
      add(row);
    }
    if (more > 0 && !gate.changes.empty()) line("  and {}", count_of(more, "more change"));
  }

  const Report& m_report;
  const std::vector<FailureGroup>& m_failures;
  bool m_colour;
  size_t m_columns;
  Abridgement m_how;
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

std::string render_terminal(const Report& report, bool colour, ScreenSize size) {
  std::vector<Abridgement> steps = {{Brevity::whole}, {Brevity::without_passes}, {Brevity::one_in_full}};
  for (const size_t most_items : {24, 16, 12, 8, 6, 5, 4, 3, 2, 1, 0})
    steps.push_back({Brevity::clipped, most_items});
  const std::vector<FailureGroup> failures = group_failures(report);
  std::string text;
  for (const Abridgement& step : steps) {
    // A hunt selects nothing, so the operations that passed are no news.
    if (report.hunt && step.brevity == Brevity::whole) continue;
    text = Screen(report, failures, colour, size.columns, step).text;
    // The last row is the prompt's.
    if (failures.empty() || static_cast<size_t>(std::ranges::count(text, '\n')) < size.rows) break;
  }
  return text;
}

}  // namespace fmoe
