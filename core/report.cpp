#include "core/report.hpp"

#include <cmath>

namespace fmoe {

std::string tool_version() { return FMOE_VERSION; }

int exit_code(Verdict verdict, bool strict) {
  if (verdict == Verdict::unverified) return 3;
  return verdict == Verdict::unsafe || (strict && verdict == Verdict::degraded) ? 1 : 0;
}

FMOE_DEFINE_JSON(Finding, id, severity, message, fix, evidence, caused_by)
FMOE_DEFINE_JSON(Implementation, op, name, role, description, engine, replaces, variables, uses,
                 eager_arguments, only_if_forced, needs_replay)
FMOE_DEFINE_JSON(Outcome, implementation, passed, skipped, failures, replayed, why_skipped, notes)
FMOE_DEFINE_JSON(Coverage, models, gaps, ranges)
FMOE_DEFINE_JSON(DeviceReport, id, name, uuid, pci, arch, evidence, code, not_run, wedged, verdict, coverage)

void to_json(Json& json, const CaseResult& value) {
  json = {{"id", value.id},
          {"device", value.device},
          {"op", value.op},
          {"impl", value.impl},
          {"mode", value.mode},
          {"status", value.status},
          {"detail", value.detail},
          {"calls", value.calls},
          {"seconds", std::round(value.seconds * 1000) / 1000}};
  if (value.failed()) {
    json.update({{"seed", value.seed},
                 {"intermittent", value.intermittent},
                 {"in_graph", value.in_graph},
                 {"reproduce", value.reproduce}});
  }
}

void from_json(const Json& json, CaseResult& value) {
  value = {.id = json.at("id"),
           .device = json.at("device"),
           .op = json.at("op"),
           .impl = json.at("impl"),
           .mode = json.at("mode"),
           .status = json.at("status"),
           .detail = json.at("detail"),
           .calls = json.value("calls", 0),
           .seconds = json.value("seconds", 0.0),
           .seed = json.value("seed", uint64_t{0}),
           .intermittent = json.value("intermittent", false),
           .in_graph = json.value("in_graph", false),
           .reproduce = json.value("reproduce", "")};
}

void to_json(Json& json, const Choice& choice) {
  json = {{"device", choice.device},
          {"op", choice.op},
          {"impl", choice.impl ? Json(*choice.impl) : Json()},
          {"forced", choice.forced},
          {"reason", choice.reason},
          {"variables", choice.variables},
          {"verdict", choice.verdict}};
  if (!choice.engine.empty()) {
    json.update({{"engine", choice.engine},
                 {"arguments", choice.arguments},
                 {"plain_start_safe", choice.plain_start_safe}});
  }
}

void to_json(Json& json, const Report& report) {
  json = {{"schema_version", kSchemaVersion},
          {"tool_version", tool_version()},
          {"verdict", report.verdict},
          {"reason", report.reason},
          {"scope", report.scope()},
          {"backend", report.backend},
          {"fingerprint", report.fingerprint},
          {"created", report.created},
          {"level", report.level},
          {"seed", report.seed},
          {"seconds", std::round(report.seconds * 100) / 100},
          {"partial", report.partial},
          {"from_record", report.from_record},
          {"injected", report.injected},
          {"facts", report.facts},
          {"findings", report.findings},
          {"devices", report.devices},
          {"cases", report.cases},
          {"selection", report.selection}};
}

}  // namespace fmoe
