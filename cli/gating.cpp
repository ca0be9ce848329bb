#include "cli/gating.hpp"

#include <fmt/format.h>

#include "cli/serve_command.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/coverage.hpp"
#include "doctor/redact.hpp"
#include "doctor/setup.hpp"
#include "doctor/user_engines.hpp"
#include "reports/saved_report.hpp"
#include "selection/accept.hpp"
#include "spec/known_faults.hpp"
#include "spec/serve_options.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

bool has_results_of(const std::string& engine, const Report& report) {
  return std::ranges::count(report.selection, engine, &Choice::engine) > 0;
}

Requirement parse_requirement(const std::string& text, const std::vector<Implementation>& known) {
  const std::vector<std::string> parts = split(text, '=');
  if (parts.size() != 2)
    throw UsageError(fmt::format("--require takes OP=IMPL, such as moe_align=tuned, not '{}'", text));
  if (find_suite(parts[0]) != nullptr && users_engine_in(parts[1])) return {parts[0], parts[1]};
  if (parts[0] == "layer") {
    const std::vector<std::string> names = split(parts[1], '.');
    if (names.size() == 2 && contains(serving_engine_names(), names[0])) return {parts[0], parts[1]};
    throw UsageError(fmt::format("--require {}: layer takes ENGINE.BACKEND, such as vllm.triton", text));
  }
  std::vector<std::string> ops;
  std::vector<std::string> names;
  for (const Implementation& implementation : known) {
    add_once(ops, implementation.op);
    if (implementation.op == parts[0]) names.push_back(implementation.name);
  }
  if (names.empty())
    throw UsageError(fmt::format("--require {}: the operations are {}", text, join(ops, ", ")));
  if (!contains(names, parts[1]) && !parts[1].starts_with("plugin."))
    throw UsageError(fmt::format("--require {}: {} has {}", text, parts[0], join(names, ", ")));
  return {parts[0], parts[1]};
}

}  // namespace

Report read_whole_report(const std::string& path) {
  Report report = read_report(path);
  if (report.from_record)
    throw UsageError(path + " was written by status and lists no passes; compare reports that check wrote");
  return report;
}

Report read_baseline(const std::string& path) {
  Report report = read_whole_report(path);
  if (std::ranges::none_of(report.devices,
                           [&](const DeviceReport& device) { return has_results(report, device.id); }))
    throw UsageError(fmt::format("{} cannot be a baseline: no case ran in it, so anything would pass{}", path,
                                 report.reason.empty() ? "" : " (" + one_line(report.reason) + ")"));
  drop_unearned_models(report);
  return report;
}

GateRules gate_rules(const Options& options) {
  GateRules rules{.strict = options.strict};
  if (!options.baseline.empty()) rules.baseline = read_baseline(options.baseline);
  const std::vector<Implementation> known = builtin_implementations();
  for (const std::string& text : options.requirements)
    rules.requirements.push_back(parse_requirement(text, known));
  for (const Implementation& implementation : known) rules.best_first.push_back(implementation.key());
  return rules;
}

void require_known_engines(const GateRules& rules, const Report& report) {
  for (const Requirement& required : rules.requirements) {
    const auto engine = users_engine_in(required.impl);
    if (!engine || required.op == "layer" || has_results_of(*engine, report) ||
        (rules.baseline && has_results_of(*engine, *rules.baseline)))
      continue;
    throw UsageError(fmt::format("--require {}={}: no engine called {} was checked (see: list impls)",
                                 required.op, required.impl, *engine));
  }
}

void accept_known_failures(const Options& options, Report& report) {
  const std::string now = utc_now();
  apply_acceptances(options.acceptances, now.substr(0, now.find('T')), report);
}

int deliver_report(const Options& options, const std::function<Report()>& make) {
  const Output output(options);
  GateRules rules = gate_rules(options);
  Report report = make();
  add_given_names(options, report);
  note_known_faults(report);
  accept_known_failures(options, report);
  if (options.redact) redact(report);
  // The gate quotes both.
  if (options.redact && rules.baseline) redact(*rules.baseline);
  report.gate = apply_gate(rules, report);
  output.report(output.screen(report), report);
  require_known_engines(rules, report);
  return report.gate && !report.gate->passed() ? 1 : exit_code(report.verdict, options.strict);
}

}  // namespace fmoe
