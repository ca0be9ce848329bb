#include "doctor/redact.hpp"

#include "probes/redact.hpp"

namespace fmoe {

void redact(Report& report) {
  Redactor redactor;
  const Json::json_pointer host("/host/name");
  redactor.add_host(report.facts.value(host, ""));
  for (const DeviceReport& device : report.devices) redactor.add_serial(device.uuid);
  // The first pass learns every name that a path gives away.
  redactor(dump_json(report.facts));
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
