#include "reports/pages.hpp"

#include <set>

#include <fmt/format.h>

#include "core/text.hpp"
#include "reports/escape.hpp"
#include "reports/liberties.hpp"
#include "reports/not_checked.hpp"
#include "reports/resources.hpp"
#include "reports/served.hpp"
#include "reports/stack.hpp"
#include "reports/summary.hpp"

namespace fmoe {
namespace {

// Of each implementation; the search has them all.
constexpr size_t kFailuresShown = 3;

Table overview_table(const Report& report) {
  Table table;
  const auto add = [&](const std::string& name, const std::string& value) {
    if (!value.empty()) table.rows.push_back({{name}, {value}});
  };
  add("Host", fact(report, "/host/name"));
  add("Stack", stack_in_brief(report));
  for (const DeviceReport& device : report.devices) {
    add(device.id,
        fmt::format("{} ({}, {}): {}{}", device.name, device.arch, device.evidence, name_of(device.verdict),
                    device.not_run.empty() ? "" : ", not checked: " + device.not_run));
  }
  for (const DeviceReport& device : report.devices)
    add("Models covered on " + device.id, join(device.coverage.models, ", "));
  add("Injected fault", join(report.injected, ", "));
  if (!report.from_record && !report.cases.empty()) add("Cases", describe_counts(report));
  add(report.from_record ? "Record from" : "Checked", report.created);
  return table;
}

Table findings_table(const Report& report) {
  Table table{"Findings", {"Severity", "Finding", "What is wrong", "Fix"}};
  for (const Finding& finding : report.findings) {
    table.rows.push_back(
        {{name_of(finding.severity), tone_of(finding.severity)},
         {finding.id},
         {finding.message},
         {finding.caused_by.empty() ? finding.fix : "Follows from " + finding.caused_by + "."}});
  }
  return table;
}

Table failures_table(const std::vector<CaseGroup>& groups) {
  Table table{"Failures",
              {"Device", "Implementation", "Failed", "First case", "What differed", "Repeat with"}};
  for (const CaseGroup& group : groups) {
    if (group.failures.empty()) continue;
    const CaseResult& first = *group.failures.front();
    table.rows.push_back({{group.device},
                          code_cell(group.key()),
                          {std::to_string(group.failures.size())},
                          code_cell(first.id),
                          {first.detail},
                          code_cell(first.reproduce)});
  }
  return table;
}

Table selection_table(const Report& report) {
  Table table{"Selection", {"Device", "Operation", "Selected", "Why"}};
  for (const Choice& choice : report.selection) {
    const std::string needs = describe_needs(choice);
    table.rows.push_back({{choice.device},
                          {subject_of(choice)},
                          {choice.impl.value_or("none"), choice.verdict},
                          {choice.reason + (needs.empty() ? "" : "; needs " + needs)}});
  }
  return table;
}

Table stack_table(const Report& report) {
  Table table{"Stack"};
  for (const StackPart& part : stack_of(report)) {
    if (!part.value.empty()) table.rows.push_back({{part.name}, {part.value}});
  }
  return table;
}

TableCell grid_cell(const Report& report, const CaseGroup& group) {
  std::string text = group.passed > 0 ? std::to_string(group.passed) : "skipped";
  if (!group.failures.empty()) text = fmt::format("{} failed", group.failures.size());
  for (const Choice& choice : report.selection) {
    if (choice.device == group.device && choice.op == group.op && choice.impl == group.impl)
      text += " \u2605";
  }
  // The id follows the device's name and a space, which tells experts_bf16 from cpu_experts_bf16.
  return {text, group.tone(), false, fmt::format("\"{} {}/\"", group.device, group.key())};
}

// Operations against implementations: one grid for ours, and one for each engine, on each device.
std::string grids_html(const Report& report, const std::vector<CaseGroup>& groups) {
  std::vector<Table> grids;
  for (const CaseGroup& group : groups) {
    const size_t dot = group.impl.find('.');
    const bool ours = dot == std::string::npos;
    const std::string title = fmt::format("{} on {}: cases passed, and \u2605 for the selected",
                                          ours ? "Our kernels" : group.impl.substr(0, dot), group.device);
    auto grid = std::ranges::find(grids, title, &Table::title);
    if (grid == grids.end()) grid = grids.insert(grid, {title, {""}});
    auto row = std::ranges::find(grid->rows, group.op, [](const TableRow& cells) { return cells[0].text; });
    if (row == grid->rows.end()) row = grid->rows.insert(row, {{group.op}});
    const std::string name = ours ? group.impl : group.impl.substr(dot + 1);
    const size_t column =
        std::find(grid->header.begin() + 1, grid->header.end(), name) - grid->header.begin();
    if (column == grid->header.size()) grid->header.push_back(name);
    for (TableRow& cells : grid->rows) cells.resize(grid->header.size());
    (*row)[column] = grid_cell(report, group);
  }
  std::string html;
  for (const Table& grid : grids) html += to_html(grid);
  return html;
}

std::string picture_html(const ErrorMap& map) {
  if (map.cells.empty()) return "";
  std::string marks;
  for (size_t y = 0; y < map.cells.size(); ++y) {
    const std::string& row = map.cells[y];
    for (size_t x = 0, end = 0; x < row.size(); x = end) {
      end = std::min(row.find_first_not_of(row[x], x), row.size());
      if (row[x] < '1' || row[x] > '9') continue;
      marks += fmt::format(R"(<rect x="{}" y="{}" width="{}" height="1" opacity="{:.2f}"/>)", x, y, end - x,
                           0.4 + 0.6 * (row[x] - '0') / 9);
    }
  }
  return fmt::format(
      R"(<figure><svg role="img" aria-label="{0}" viewBox="0 0 {1} {2}" height="{3}" preserveAspectRatio="none" )"
      R"(shape-rendering="crispEdges">{4}</svg><figcaption>{0}</figcaption></figure>)",
      escape_markup(fmt::format("Red is where {} is wrong: {} down, {} across.", map.tensor,
                                count_of(map.rows, map.row_name), count_of(map.columns, map.column_name))),
      map.cells.front().size(), map.cells.size(), std::clamp<size_t>(map.cells.size() * 14, 28, 128), marks);
}

std::string failures_html(const std::vector<CaseGroup>& groups) {
  std::string html;
  for (const CaseGroup& group : groups) {
    if (group.failures.empty()) continue;
    html += "<h2>" +
            escape_markup(fmt::format("{} failed {} on {}", group.key(),
                                      count_of(group.failures.size(), "case"), group.device)) +
            "</h2>\n";
    std::set<std::string> shown;
    for (const CaseResult* result : group.failures) {
      const CaseResult& failure = *result;
      // A case's two modes mostly fail alike.
      if (shown.size() == kFailuresShown || !shown.insert(failure.detail).second) continue;
      html += fmt::format(
          "<article><div><p><b class=\"unsafe\">{}{}</b> <code>{}</code></p><p>{}</p>"
          "<p><code>{}</code></p></div>{}</article>\n",
          name_of(failure.status), failure.intermittent ? ", intermittent" : "", escape_markup(failure.id),
          escape_markup(failure.detail), escape_markup(failure.reproduce), picture_html(failure.wrong_at));
    }
  }
  return html;
}

std::string search_html(const Report& report) {
  if (report.cases.empty()) return "";
  Json rows = Json::array();
  for (const bool failed : {true, false}) {
    for (const CaseResult& result : report.cases) {
      if (result.failed() == failed)
        rows.push_back(
            {name_of(result.status), one_line(result.device), one_line(result.id), one_line(result.detail)});
    }
  }
  // No text may close the script element, or open a comment in it.
  std::string data;
  for (const char& c : dump_json(rows)) data += c == '<' ? "\\u003c" : std::string_view(&c, 1);
  return fmt::format(R"(<h2 id="cases">Cases</h2>
<input id="search" type="search" aria-label="Search the cases" placeholder="Search, such as: fail moe_align replay">
<p id="count"></p><noscript><p>The search needs JavaScript.</p></noscript>
<div class="table"><table id="matches"></table></div>
<script type="application/json" id="case-data">{}</script>
<script>
{}</script>
)",
                     data, report_resource("page.js"));
}

Document report_document(const Report& report) {
  Document document{
      verdict_cell(report.verdict), describe_scope(report), report.reason, {overview_table(report)}};
  if (!report.served.empty()) {
    document.headline = served_headline(report) + "; " + document.headline;
    document.tables.insert(document.tables.begin(), served_table(report));
  }
  if (report.gate) {
    Document gate = gate_document(*report.gate);
    document.status = {document.status.text + ", " + gate.status.text,
                       std::max(document.status.tone, gate.status.tone)};
    gate.tables.front().title = "Gate: " + gate.headline;
    document.tables.insert(document.tables.end(), gate.tables.begin(), gate.tables.end());
  }
  document.tables.push_back(findings_table(report));
  document.tables.push_back(not_checked_table(report.not_checked));
  return document;
}

}  // namespace

Document gate_document(const GateResult& gate) {
  using enum ChangeKind;
  static const std::map<ChangeKind, std::string> labels = {
      {failure, "new failure"}, {fallback, "fell back"}, {missing, "lost"},        {requirement, "required"},
      {verdict, "verdict"},     {fix, "fixed"},          {known_failure, "known"}, {note, "note"}};
  Table results;
  for (const Change& change : gate.changes) {
    Verdict tone = change.kind == ChangeKind::fix ? Verdict::safe : Verdict::degraded;
    if (change.fails_gate()) tone = Verdict::unsafe;
    results.rows.push_back({{labels.at(change.kind), tone}, {change.device}, {change.message}});
  }
  Table stack{"What changed in the stack"};
  for (const StackChange& change : gate.stack)
    stack.rows.push_back({{change.name}, {change.before + " -> " + change.after}});
  const auto problems = std::ranges::count_if(gate.changes, &Change::fails_gate);
  return {gate.passed() ? TableCell{"gate passed", Verdict::safe} : TableCell{"gate failed", Verdict::unsafe},
          fmt::format("{}, {} fixed", count_of(problems, "problem"),
                      std::ranges::count(gate.changes, ChangeKind::fix, &Change::kind)),
          "",
          {results, stack}};
}

std::string render_markdown(const Report& report) {
  Document document = report_document(report);
  document.tables.insert(document.tables.end(), {failures_table(group_cases(report)), selection_table(report),
                                                 liberties_table(report), stack_table(report)});
  return to_markdown(document);
}

std::string render_html(const Report& report) {
  const std::vector<CaseGroup> groups = group_cases(report);
  // A record keeps only the failures, which would make a misleading grid.
  return to_html(report_document(report), (report.from_record ? "" : grids_html(report, groups)) +
                                              failures_html(groups) + to_html(selection_table(report)) +
                                              to_html(liberties_table(report)) +
                                              to_html(stack_table(report)) + search_html(report));
}

}  // namespace fmoe
