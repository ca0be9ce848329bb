// The commands that work on saved reports, and look at no host.

#include "cli/commands.hpp"
#include "cli/gating.hpp"
#include "core/error.hpp"
#include "core/parallel.hpp"
#include "doctor/redact.hpp"
#include "reports/matrix.hpp"
#include "reports/not_checked.hpp"
#include "reports/pages.hpp"
#include "reports/probe_screen.hpp"
#include "reports/saved_report.hpp"
#include "reports/summary.hpp"
#include "reports/terminal.hpp"
#include "selection/accept.hpp"
#include "spec/known_faults.hpp"

namespace fmoe {
namespace {

// Each holds one whole report in memory.
constexpr int kMostReaders = 4;

std::vector<std::string> report_files_in(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code error;
    const std::vector<fs::path> found =
        fs::is_directory(path, error) ? list_directory(path, "*.json") : std::vector<fs::path>{path};
    if (found.empty()) throw UsageError(path + " holds no .json file");
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

}  // namespace

int diff_command(const Options& options) {
  if (options.reports.size() != 2) throw UsageError("diff takes two reports: the baseline, then the new one");
  const Output output(options);
  GateRules rules = gate_rules(options);
  rules.baseline = read_baseline(options.reports.at(0));
  Report report = read_whole_report(options.reports.at(1));
  accept_known_failures(options, report);
  require_known_engines(rules, report);
  const GateResult gate = apply_gate(rules, report).value_or(GateResult{});
  Document document = gate_document(gate);
  document.reason = "verdict: " + name_of(rules.baseline->verdict) + " -> " + name_of(report.verdict);
  Table accepted{"--accept"};
  for (const Finding& finding : report.findings) {
    if (is_about_acceptance(finding)) accepted.rows.push_back({{finding.id}, {finding.message}});
  }
  document.tables.push_back(accepted);
  Table omitted{"Not checked"};
  for (const std::string& line : not_checked_in_brief(report.not_checked)) omitted.rows.push_back({{line}});
  document.tables.push_back(omitted);
  Json json = gate;
  json.update({{"schema_version", kSchemaVersion},
               {"baseline_verdict", rules.baseline->verdict},
               {"verdict", report.verdict},
               {"not_checked", report.not_checked}});
  output.document(document, json);
  if (!gate.passed()) return 1;
  // A report that checked nothing has nothing to regress.
  return report.verdict == Verdict::unverified ? exit_code(report.verdict, false) : 0;
}

int matrix_command(const Options& options) {
  Options expanded = options;
  const std::vector<std::string>& files = expanded.reports = report_files_in(options.reports);
  const Output output(expanded);
  std::vector<HostSummary> hosts(files.size());
  parallel_for(files.size(), std::min(usable_cores(), kMostReaders),
               [&](size_t i) { hosts[i] = summarise_host(read_report(files[i]), files[i]); });
  const HostMatrix matrix(std::move(hosts));
  output.document(matrix.document(), matrix.json());
  return 0;
}

int render_command(const Options& options) {
  if (options.reports.size() != 1) throw UsageError("render takes one report; matrix takes many");
  const Output output(options);
  Report report = read_report(options.reports.at(0));
  note_known_faults(report);
  if (options.redact) redact(report);
  output.report(is_probe(report) ? render_probe(report, output.colour()) : output.screen(report), report);
  return 0;
}

}  // namespace fmoe
