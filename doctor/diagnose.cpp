// From facts to findings.

#include "doctor/diagnose.hpp"

#include "core/text.hpp"
#include "probes/behaviour/examine.hpp"
#include "probes/rules/rules.hpp"

namespace fmoe {
namespace {

// For each implementation of an engine that ran: whether it failed, and whether only inside graphs.
void add_suite_facts(Report& report) {
  Json& suites = report.facts["suites"] = Json::object();
  for (const CaseResult& result : report.cases) {
    if (result.status == Status::skip || !contains(result.impl, '.')) continue;
    Json& seen = suites[result.op][result.impl];
    seen["failed"] = seen["failed"] == true || result.failed();
    if (result.mode == Mode::replay)
      seen["failed_in_graph"] = seen["failed_in_graph"] == true || result.in_graph;
    if (glob_match("*died of signal 4 *", result.detail))
      report.facts["behaviour"]["illegal_instruction"] = result.op + "/" + result.impl;
  }
  for (const Finding& finding : report.findings) {
    if (glob_match("*died of signal 4 *", finding.message))
      report.facts["behaviour"]["illegal_instruction"] = split(finding.message, ' ').front();
  }
}

// A path that names no fact does not stop the run: the file's other rules still hold.
Json unknown_rule_paths(const std::vector<Json>& rules) {
  Json unknown = Json::array();
  for (const Json& rule : rules) {
    if (!rule.contains("file")) continue;
    for (const auto& [path, nearest] : unknown_paths_of(rule))
      unknown.push_back({{"file", rule["file"]}, {"rule", rule["id"]}, {"path", path}, {"nearest", nearest}});
  }
  return unknown;
}

}  // namespace

Json driver_answer(const Setup& setup) {
  if (setup.backend == "cpu") return nullptr;
  Json devices = Json::array();
  for (const Target& target : setup.targets)
    devices.push_back({{"index", target.request.index},
                       {"target", target.report.arch},
                       {"usable", target.usable() && !target.report.wedged}});
  std::vector<Finding> findings = setup.findings;
  std::erase_if(findings, [](const Finding& finding) { return finding.severity == Severity::note; });
  return {{"backend", setup.backend},
          {"error", setup.discovery.error},
          {"devices", devices},
          {"findings", findings}};
}

void add_findings(std::vector<Json> rules, bool has_gpu, Report& report) {
  report.facts["unknown_rule_paths"] = unknown_rule_paths(rules);
  std::erase_if(rules, [&](const Json& rule) { return !has_gpu && rule.value("needs_gpu", false); });
  const Diagnosis diagnosis = apply_rules(rules, report.facts);
  report.facts.update({{"rules", diagnosis.states}, {"rules_short_of", diagnosis.missing}});
  report.findings.insert(report.findings.end(), diagnosis.findings.begin(), diagnosis.findings.end());
  fold_consequences(rules, report.findings);
}

Json examine_host(const Request& request, const Setup& setup) {
  const bool has_gpu = setup.backend != "cpu";
  std::promise<Json> driver;
  driver.set_value(driver_answer(setup));
  const Tree here("/");
  return examine(
      {here, process_variables(), here, setup.host.python.path}, setup.host,
      {.driver = driver.get_future(),
       .parser = setup.host.python.executable,
       .cache_directory = setup.targets.empty() ? "" : setup.targets.front().request.cache_directory,
       .timeout_seconds = std::max(run_options(request).timeout_seconds, 60.0),
       .compiles = has_gpu,
       .opens_devices = has_gpu && !request.is_partial()});
}

void diagnose_host(const Request& request, const Setup& setup, Json facts, std::vector<Json> rules,
                   Report& report) {
  // The check has added to these.
  facts.update(report.facts, true);
  report.facts = facts;
  report.facts["request"] = {{"command", "check"}, {"workload", request.workload}};
  add_suite_facts(report);
  add_findings(std::move(rules), setup.backend != "cpu", report);
}

}  // namespace fmoe
