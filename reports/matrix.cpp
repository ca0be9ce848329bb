#include "reports/matrix.hpp"

#include <set>

#include <fmt/format.h>

#include "core/sorting.hpp"
#include "core/text.hpp"
#include "reports/not_checked.hpp"
#include "reports/served.hpp"
#include "reports/summary.hpp"

namespace fmoe {
namespace {

constexpr size_t kGroupsPerTable = 4;
constexpr size_t kHostsNamed = 3;

std::string group_name(size_t group) { return fmt::format("group {}", group + 1); }

std::string part_of(const HostSummary& host, const std::string& name) {
  const auto part = std::ranges::find(host.stack, name, &StackPart::name);
  return part == host.stack.end() ? "" : part->value;
}

// The stack and the results as one list, for comparing.
Stack traits_of(const HostSummary& host) {
  Stack traits = host.stack;
  for (const MatrixResult& result : host.results) traits.push_back({result.subject, result.text});
  return traits;
}

// One result for each operation, over all devices.
std::vector<MatrixResult> operation_results(const Report& report) {
  struct Entry {
    std::string subject;
    std::vector<std::string> chosen;
    std::vector<std::string> failed;
    Verdict verdict = Verdict::safe;
  };
  std::vector<Entry> entries;
  const auto entry_for = [&](const Choice& choice) -> Entry& {
    const auto found = std::ranges::find(entries, subject_of(choice), &Entry::subject);
    return found == entries.end() ? entries.emplace_back(Entry{subject_of(choice)}) : *found;
  };
  for (const Choice& choice : report.selection) {
    if (choice.op == "layer") continue;
    Entry& entry = entry_for(choice);
    add_once(entry.chosen,
             choice.impl.value_or("none") + (choice.arguments.empty() ? "" : " without graphs"));
    entry.verdict = std::max(entry.verdict, choice.verdict);
  }
  for (const CaseGroup& group : group_cases(report)) {
    const size_t dot = group.impl.find('.');
    const bool is_plugin = group.impl.starts_with("plugin.");
    if (group.op == "layer" || (group.failures.empty() && !is_plugin)) continue;
    Entry& entry =
        entry_for({.op = group.op, .engine = dot == std::string::npos ? "" : group.impl.substr(0, dot)});
    add_once(group.failures.empty() ? entry.chosen : entry.failed,
             group.impl + (group.tone() == Verdict::unverified ? " skipped" : ""));
    entry.verdict = std::max(entry.verdict, is_plugin ? group.tone() : Verdict::degraded);
  }
  std::vector<MatrixResult> results;
  for (const auto& [subject, chosen, failed, verdict] : entries) {
    const std::string failures = failed.empty() ? "" : " (" + join(failed, ", ") + " failed)";
    results.push_back({subject, (chosen.empty() ? "none" : join(chosen, ", ")) + failures, verdict});
  }
  return results;
}

// One result for each layout, so that hosts which checked different models are never taken for alike.
std::vector<MatrixResult> layer_results(const Report& report) {
  std::vector<MatrixResult> results;
  for (const Served& layout : report.served) {
    if (std::ranges::count(results, layout_name(layout), &MatrixResult::subject) > 0) continue;
    std::vector<std::string> parts;
    for (const Served& result : report.served) {
      if (result.engine == layout.engine && result.status != ServedStatus::unavailable)
        add_once(parts, served_name(result) + " " + served_status_cell(result.status).text);
    }
    const std::string advice = served_advice(report, layout.engine);
    if (!advice.empty()) parts.push_back("needs " + advice);
    results.push_back({layout_name(layout), parts.empty() ? "unavailable" : join(parts, ", "),
                       layer_verdict(report, layout)});
  }
  return results;
}

}  // namespace

HostSummary summarise_host(const Report& report, const std::string& source) {
  HostSummary host{.name = fact(report, "/host/name"),
                   .source = source,
                   .verdict = report.verdict,
                   .reason = report.reason,
                   .gate_failed = report.gate && !report.gate->passed(),
                   .answered = !report.fingerprint.empty() || is_probe(report),
                   .stack = stack_of(report),
                   .results = {{"verdict", name_of(report.verdict), report.verdict}},
                   .not_checked = report.not_checked,
                   .served = report.served};
  if (host.name.empty()) host.name = source;
  std::erase_if(host.stack, [&](const StackPart& part) { return part.value.empty() || !host.answered; });
  // It differs from job to job, and the programs that it finds have versions of their own.
  std::erase_if(host.stack, [](const StackPart& part) { return part.name == "$PATH"; });
  if (host.gate_failed) {
    host.results.push_back({"gate", "failed", Verdict::unsafe});
    host.reason =
        "the gate failed: " + std::ranges::find_if(report.gate->changes, &Change::fails_gate)->message;
  }
  std::set<std::string> ids;
  Severity worst = Severity::note;
  for (const Finding& finding : report.findings) {
    if (finding.severity > Severity::note && finding.caused_by.empty()) ids.insert(finding.id);
    worst = std::max(worst, finding.severity);
  }
  if (!ids.empty())
    host.results.push_back({"findings", join({ids.begin(), ids.end()}, ", "), tone_of(worst)});
  // Hosts that differ in these are not alike, whatever their verdicts.
  std::vector<std::string> omitted;
  for (const NotChecked& omission : report.not_checked) {
    if (omission.kind == Omission::engine || omission.kind == Omission::device)
      add_once(omitted, omission.what);
  }
  if (!omitted.empty()) host.results.push_back({"not checked", join(omitted, ", "), Verdict::unverified});
  std::ranges::move(layer_results(report), std::back_inserter(host.results));
  std::ranges::move(operation_results(report), std::back_inserter(host.results));
  return host;
}

HostMatrix::HostMatrix(std::vector<HostSummary> hosts) : m_hosts(std::move(hosts)) {
  std::map<std::string, int> uses;
  for (const HostSummary& host : m_hosts) ++uses[host.name];
  std::map<Variables, size_t> places;
  for (size_t i = 0; i < m_hosts.size(); ++i) {
    // As with several containers on one machine, or redacted reports.
    if (uses[m_hosts[i].name] > 1 && !m_hosts[i].source.empty()) m_hosts[i].name = m_hosts[i].source;
    Variables key;
    for (const StackPart& trait : traits_of(m_hosts[i])) key[trait.name] = trait.value;
    const size_t place = places.try_emplace(key, m_groups.size()).first->second;
    m_groups.resize(places.size());
    m_groups[place].members.push_back(i);
  }
  sort_falling(m_groups, [](const HostGroup& group) { return group.members.size(); });
  find_odd_groups();
}

// A group is held to the largest with its GPU. A lone host with a GPU of its own is held to the largest of
// all.
void HostMatrix::find_odd_groups() {
  std::map<std::string, size_t> largest_with_gpu;
  std::optional<size_t> largest;
  for (size_t group = 0; group < m_groups.size(); ++group) {
    if (!sample(group).answered) continue;
    largest = largest.value_or(group);
    const size_t size = m_groups[group].members.size();
    size_t usual = largest_with_gpu.try_emplace(part_of(sample(group), "GPU"), group).first->second;
    if (usual == group && size == 1) usual = *largest;
    if (m_groups[usual].members.size() >= 2 * size) m_groups[group].odd_beside = usual;
  }
}

std::vector<StackChange> HostMatrix::oddities(size_t group) const {
  return changes_between(traits_of(sample(m_groups[group].odd_beside.value_or(group))),
                         traits_of(sample(group)));
}

std::string HostMatrix::names(size_t group) const {
  const std::vector<size_t>& members = m_groups[group].members;
  std::vector<std::string> named;
  for (size_t i = 0; i < std::min(members.size(), kHostsNamed); ++i)
    named.push_back(m_hosts[members[i]].name);
  return join(named, ", ") +
         (members.size() > kHostsNamed ? fmt::format(" and {} more", members.size() - kHostsNamed) : "");
}

Verdict HostMatrix::verdict() const {
  return m_hosts.empty() ? Verdict::unverified
                         : std::ranges::max_element(m_hosts, {}, &HostSummary::verdict)->verdict;
}

bool HostMatrix::gate_failed() const { return std::ranges::any_of(m_hosts, &HostSummary::gate_failed); }

// A column for each group. Of the stack, it shows what is prominent and what differs from the largest group.
Table HostMatrix::compatibility(size_t first, size_t end) const {
  Table table{"", {""}, {{{"hosts"}}}};
  std::vector<std::string> parts;
  std::vector<std::string> subjects;
  for (size_t group = first; group < end; ++group) {
    table.header.push_back(
        fmt::format("{} ({})", group_name(group), count_of(m_groups[group].members.size(), "host")));
    table.rows[0].push_back({names(group)});
    for (const StackPart& part : sample(group).stack) {
      if (part.prominent) add_once(parts, part.name);
    }
    for (const MatrixResult& result : sample(group).results) add_once(subjects, result.subject);
  }
  for (size_t group = first; group < end; ++group) {
    if (!sample(group).answered || !sample(0).answered) continue;
    for (const StackChange& change : changes_between(sample(0).stack, sample(group).stack))
      add_once(parts, change.name);
  }
  for (const std::string& name : parts) {
    TableRow& row = table.rows.emplace_back(TableRow{{name}});
    for (size_t group = first; group < end; ++group) row.push_back({part_of(sample(group), name)});
  }
  for (const std::string& subject : subjects) {
    TableRow& row = table.rows.emplace_back(TableRow{{subject}});
    for (size_t group = first; group < end; ++group) {
      const auto result = std::ranges::find(sample(group).results, subject, &MatrixResult::subject);
      row.push_back(result == sample(group).results.end() ? TableCell{"-"}
                                                          : TableCell{result->text, result->verdict});
    }
  }
  return table;
}

Table HostMatrix::omissions() const {
  Table table{"Not checked"};
  for (size_t group = 0; group < m_groups.size(); ++group) {
    for (const std::string& line : not_checked_in_brief(sample(group).not_checked))
      table.rows.push_back({{group_name(group)}, {line}});
  }
  return table;
}

Document HostMatrix::document() const {
  std::vector<std::string> counts;
  for (const Verdict verdict : {Verdict::safe, Verdict::degraded, Verdict::unverified, Verdict::unsafe}) {
    const auto count = std::ranges::count(m_hosts, verdict, &HostSummary::verdict);
    if (count > 0) counts.push_back(fmt::format("{} {}", count, name_of(verdict)));
  }
  Table odd{"Odd ones out"};
  for (size_t group = 0; group < m_groups.size(); ++group) {
    if (const std::optional<size_t> usual = m_groups[group].odd_beside) {
      odd.rows.push_back(
          {{names(group)},
           {fmt::format("unlike {}: {}", group_name(*usual), describe_stack_changes(oddities(group), 6))}});
    }
  }
  Table troubled{"Hosts that are not safe"};
  for (const HostSummary& host : m_hosts) {
    if (host.verdict != Verdict::safe || host.gate_failed)
      troubled.rows.push_back({{host.name}, verdict_cell(host.verdict), {host.reason}});
  }
  Document document{verdict_cell(verdict()),
                    fmt::format("{} in {}: {}", count_of(m_hosts.size(), "host"),
                                count_of(m_groups.size(), "group"), join(counts, ", ")),
                    "",
                    {odd}};
  if (gate_failed()) document.status = {document.status.text + ", gate failed", Verdict::unsafe};
  for (size_t first = 0; first < m_groups.size(); first += kGroupsPerTable) {
    document.tables.push_back(compatibility(first, std::min(first + kGroupsPerTable, m_groups.size())));
    if (first == 0) document.tables.back().title = "Compatibility";
  }
  document.tables.push_back(troubled);
  document.tables.push_back(omissions());
  return document;
}

Json HostMatrix::json() const {
  Json hosts(m_hosts.size(), nullptr);
  Json groups = Json::array();
  for (size_t group = 0; group < m_groups.size(); ++group) {
    Json& entry = groups.emplace_back(Json{{"stack", Json::object()}, {"odd", nullptr}});
    entry["verdict"] = sample(group).verdict;
    for (const size_t member : m_groups[group].members) {
      const HostSummary& host = m_hosts[member];
      hosts[member] = {{"name", host.name},     {"source", host.source},           {"verdict", host.verdict},
                       {"reason", host.reason}, {"not_checked", host.not_checked}, {"group", group},
                       {"served", host.served}};
      entry["hosts"].push_back(host.name);
    }
    for (const StackPart& part : sample(group).stack) entry["stack"][part.name] = part.value;
    for (const MatrixResult& result : sample(group).results)
      entry["results"][result.subject] = {{"text", result.text}, {"verdict", result.verdict}};
    if (const std::optional<size_t> usual = m_groups[group].odd_beside) {
      entry["odd"]["beside"] = *usual;
      for (const StackChange& change : oddities(group))
        entry["odd"]["differences"][change.name] = {{"usual", change.before}, {"here", change.after}};
    }
  }
  return {{"schema_version", kSchemaVersion}, {"verdict", verdict()}, {"hosts", hosts}, {"groups", groups}};
}

}  // namespace fmoe
