#include "doctor/redact.hpp"

#include "probes/redact.hpp"

namespace fmoe {
namespace {

Redactor redactor_for(const Report& report) {
  Redactor redactor;
  // A saved report's facts may have any shape.
  const Json::json_pointer host("/host/name");
  if (report.facts.contains(host) && report.facts[host].is_string()) redactor.add_host(report.facts[host]);
  for (const DeviceReport& device : report.devices) redactor.add_serial(device.uuid);
  // The first pass learns every name that a path gives away.
  redactor(dump_json(report.facts));
  return redactor;
}

}  // namespace

std::string redacted(const std::string& text, const Report& report) {
  Redactor redactor = redactor_for(report);
  redactor(text);
  return redactor(text);
}

void redact(Report& report) {
  Redactor redactor = redactor_for(report);
  const Json::json_pointer host("/host/name");
  report.facts = redactor.of_json(report.facts);
  if (report.facts.contains(host)) report.facts[host] = "host";
  const auto clean = [&](auto&... texts) { ((texts = redactor(texts)), ...); };
  clean(report.reason, report.also_unverified);
  for (Finding& finding : report.findings) {
    clean(finding.message, finding.fix, finding.accepted);
    finding.evidence = redactor.of_json(finding.evidence);
  }
  for (DeviceReport& device : report.devices) {
    clean(device.uuid, device.not_run, device.hindered);
    device.code = redactor.of_json(device.code);
    for (std::string& model : device.coverage.models) clean(model);
    for (auto& [model, gap] : device.coverage.gaps) clean(gap);
    for (auto& [engine, coverage] : device.coverage.engines) {
      for (auto& [model, gap] : coverage.gaps) clean(gap);
    }
  }
  for (Served& result : report.served) clean(result.reason);
  for (NotChecked& omission : report.not_checked) clean(omission.what, omission.why);
  for (CaseResult& result : report.cases) clean(result.detail, result.reproduce, result.accepted);
  for (Choice& choice : report.selection) clean(choice.reason);
}

}  // namespace fmoe
