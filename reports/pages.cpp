#include "reports/pages.hpp"

#include <set>

#include <fmt/format.h>

#include "core/sorting.hpp"
#include "core/text.hpp"
#include "reports/escape.hpp"
#include "reports/failure_groups.hpp"
#include "reports/liberties.hpp"
#include "reports/not_checked.hpp"
#include "reports/resources.hpp"
#include "reports/served.hpp"
#include "reports/stack.hpp"
#include "reports/summary.hpp"
#include "spec/case_id.hpp"

namespace fmoe {
namespace {

// Of each group; the search has them all.
constexpr size_t kFailuresShown = 3;
// With more groups than this, all but the first are folded.
constexpr size_t kMostOpenGroups = 3;

std::string name_devices(const std::vector<std::string>& ids, const Report& report) {
  return ids.size() > 2 && ids.size() == report.devices.size() ? fmt::format("all {} devices", ids.size())
                                                               : join(ids, ", ");
}

// Rows that differ only in their device become one.
Table with_devices_merged(Table table, size_t column, const Report& report) {
  std::map<std::vector<std::string>, size_t> places;
  std::vector<std::vector<std::string>> devices;
  for (TableRow& row : std::exchange(table.rows, {})) {
    const std::string device = std::exchange(row[column].text, "");
    std::vector<std::string> texts;
    for (const TableCell& cell : row) texts.push_back(cell.text);
    const size_t place = places.try_emplace(texts, table.rows.size()).first->second;
    if (place == table.rows.size()) {
      table.rows.push_back(row);
      devices.emplace_back();
    }
    add_once(devices[place], device);
  }
  for (size_t i = 0; i < devices.size(); ++i) table.rows[i][column].text = name_devices(devices[i], report);
  return table;
}

std::string folded(const std::string& summary_markup, const std::string& markup, bool is_open) {
  return fmt::format("<details{}><summary>{}</summary>\n{}</details>\n", is_open ? " open" : "",
                     summary_markup, markup);
}

Table overview_table(const Report& report) {
  Table table;
  const auto add = [&](const std::string& name, const std::string& value) {
    if (!value.empty()) table.rows.push_back({{name}, {value}});
  };
  add("Host", fact(report, "/host/name"));
  add("Stack", stack_in_brief(report));
  Table devices;
  Table models;
  for (const DeviceReport& device : report.devices) {
    devices.rows.push_back(
        {{device.id},
         {fmt::format("{} ({}, {}): {}{}", device.name, device.arch, device.evidence, name_of(device.verdict),
                      device.not_run.empty() ? "" : ", not checked: " + device.not_run)}});
    models.rows.push_back({{device.id}, {join(device.coverage.models, ", ")}});
  }
  for (const TableRow& row : with_devices_merged(devices, 0, report).rows) add(row[0].text, row[1].text);
  for (const TableRow& row : with_devices_merged(models, 0, report).rows)
    add("Models covered on " + row[0].text, row[1].text);
  add("Injected fault", join(report.injected, ", "));
  if (!report.from_record && !report.cases.empty()) add("Cases", describe_counts(report));
  add(report.from_record ? "Record from" : "Checked", report.created);
  return table;
}

Table findings_table(const Report& report) {
  Table table{"Findings", {"Severity", "Finding", "What is wrong", "Fix"}};
  std::vector<Finding> gravest_first = report.findings;
  sort_falling(gravest_first, &Finding::severity);
  for (const Finding& finding : gravest_first) {
    table.rows.push_back(
        {{name_of(finding.severity), tone_of(finding.severity)},
         {finding.id},
         {finding.message},
         {finding.caused_by.empty() ? finding.fix : "Follows from " + finding.caused_by + "."}});
  }
  return table;
}

Table failures_table(const Report& report) {
  Table table{"Failures",
              {"Device", "Implementation", "Failed", "First case", "What differed", "Repeat with"}};
  for (const FailureGroup& group : group_failures(report)) {
    const CaseResult& first = group.first();
    table.rows.push_back({{name_devices(group.devices, report)},
                          code_cell(group.key()),
                          {group.find != nullptr ? group.summary() : std::to_string(group.case_count())},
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
  // A hunt selects nothing.
  return report.hunt ? Table{} : with_devices_merged(table, 0, report);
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
    if (!report.hunt && choice.device == group.device && choice.op == group.op && choice.impl == group.impl)
      text += " \u2605";
  }
  // The id follows the device's name and a space, which tells experts_bf16 from cpu_experts_bf16.
  return {text, group.tone(), false, fmt::format("\"{} {}/\"", group.device, group.key())};
}

// Operations against implementations: one grid for ours, and one for each engine.
std::string grids_html(const Report& report, const std::vector<CaseGroup>& groups,
                       const std::string& device) {
  std::vector<Table> grids;
  for (const CaseGroup& group : groups) {
    if (group.device != device) continue;
    const size_t dot = group.impl.find('.');
    const bool ours = dot == std::string::npos;
    const std::string title =
        fmt::format("{} on {}: cases passed{}", ours ? "Our kernels" : group.impl.substr(0, dot),
                    group.device, report.hunt ? "" : ", and \u2605 for the selected");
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

// Only the worst device's are open.
std::string all_grids_html(const Report& report) {
  // A record keeps only the failures, which would make a misleading grid.
  if (report.from_record || report.devices.empty()) return "";
  const std::vector<CaseGroup> groups = group_cases(report);
  const DeviceReport& worst = *std::ranges::max_element(report.devices, {}, &DeviceReport::verdict);
  std::string others;
  for (const DeviceReport& device : report.devices) {
    if (&device != &worst) others += grids_html(report, groups, device.id);
  }
  return grids_html(report, groups, worst.id) +
         (others.empty() ? "" : folded("The other devices", others, false));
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

std::string failure_html(const CaseResult& failure, const std::string& caveat) {
  std::string notes = caveat.empty() ? "" : "<p>" + escape_markup(caveat) + "</p>";
  if (!failure.accepted.empty()) notes += "<p>Accepted: " + escape_markup(failure.accepted) + "</p>";
  if (!failure.reached_by_presets) notes += "<p>No preset reaches it; --model says whether yours does.</p>";
  return fmt::format(
      "<article><div><p><b class=\"unsafe\">{}{}</b> <code>{}</code></p><p>{}</p>{}"
      "<p class=\"repeat\"><code>{}</code></p></div>{}</article>\n",
      name_of(failure.status), failure.intermittent ? ", intermittent" : "", escape_markup(failure.id),
      escape_markup(failure.detail), notes, escape_markup(failure.reproduce), picture_html(failure.wrong_at));
}

std::string failures_html(const Report& report) {
  const std::vector<FailureGroup> groups = group_failures(report);
  if (groups.empty()) return "";
  std::string html = "<h2>Failures</h2>\n";
  for (const FailureGroup& group : groups) {
    std::string articles;
    std::set<std::string> shown;
    for (const CaseResult* failure : group.failures) {
      // A case's two modes, and its devices, mostly fail alike.
      if (shown.size() < kFailuresShown &&
          shown.insert(failure->id.substr(failure->id.rfind('/') + 1)).second)
        articles += failure_html(*failure, failure == &group.first() ? group.caveat() : "");
    }
    if (group.case_count() > shown.size()) {
      articles += fmt::format("<article><p>{} more, listed under Cases below.</p></article>\n",
                              group.case_count() - shown.size());
    }
    const bool is_accepted = !group.first().accepted.empty();
    const std::string what = fmt::format("{}, on {}{}", group.summary(), name_devices(group.devices, report),
                                         is_accepted ? "; accepted" : "");
    const std::string detail = one_line(group.first().detail);
    const std::string opening = fmt::format("{:.100}", detail);
    const std::string summary =
        fmt::format(R"(<code class="{}">{}</code> {} <small>{}</small>)", is_accepted ? "degraded" : "unsafe",
                    escape_markup(group.key()), escape_markup(what),
                    escape_markup(opening == detail ? detail : opening + "\u2026"));
    html += folded(summary, articles, groups.size() <= kMostOpenGroups || &group == &groups.front());
  }
  if (!is_training_step(groups.front().first().id)) {
    html +=
        "<p>For a bug report, save the report with <code>--json FILE</code>, then run "
        "<code>fmoe-doctor reproduce FILE --out DIR</code>.</p>\n";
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
  return document;
}

Table omissions_table(const Report& report) {
  return with_devices_merged(not_checked_table(report.not_checked), 1, report);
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
  document.tables.insert(document.tables.end(),
                         {omissions_table(report), failures_table(report), selection_table(report),
                          liberties_table(report), stack_table(report)});
  return to_markdown(document);
}

std::string render_html(const Report& report) {
  return to_html(report_document(report), failures_html(report) + to_html(omissions_table(report)) +
                                              all_grids_html(report) + to_html(selection_table(report)) +
                                              to_html(liberties_table(report)) +
                                              to_html(stack_table(report)) + search_html(report));
}

}  // namespace fmoe
