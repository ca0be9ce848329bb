#include "spec/report.hpp"

#include <cmath>

#include "spec/timings.hpp"

namespace fmoe {

std::string tool_version() { return FMOE_VERSION; }

int exit_code(Verdict verdict, bool strict) {
  if (verdict == Verdict::unverified) return 3;
  return verdict == Verdict::unsafe || (strict && verdict == Verdict::degraded) ? 1 : 0;
}

bool Report::has_only_accepted_failures() const {
  size_t failures = std::ranges::count(devices, true, &DeviceReport::wedged);
  size_t accepted = 0;
  const auto tally = [&](bool failed, const std::string& reason) {
    failures += failed ? 1 : 0;
    accepted += failed && !reason.empty() ? 1 : 0;
  };
  for (const CaseResult& result : cases) tally(result.failed(), result.accepted);
  for (const Finding& finding : findings) tally(finding.severity == Severity::error, finding.accepted);
  return failures > 0 && accepted == failures;
}

FMOE_DEFINE_GROWING_JSON(Implementation, op, name, role, description, engine, replaces, variables, uses,
                         eager_arguments, only_if_forced, needs_replay)
FMOE_DEFINE_JSON(Limits, device_read, arithmetic, upload, host_read, threads, device_memory, host_memory)
FMOE_DEFINE_GROWING_JSON(EngineCoverage, models, gaps)
FMOE_DEFINE_GROWING_JSON(NotChecked, what, why, kind, device)
FMOE_DEFINE_JSON(ErrorMap, tensor, row_name, column_name, rows, columns, cells)
FMOE_DEFINE_JSON(Change, kind, device, message, cases)
FMOE_DEFINE_JSON(StackChange, name, before, after)

// Later fields are written only when they hold something, so that an earlier report renders as it was.
void to_json(Json& json, const Finding& value) {
  json = {{"severity", value.severity}, {"id", value.id},
          {"message", value.message},   {"fix", value.fix},
          {"evidence", value.evidence}, {"caused_by", value.caused_by}};
  if (!value.accepted.empty()) json["accepted"] = value.accepted;
}

void from_json(const Json& json, Finding& value) {
  value = {.severity = json.at("severity")};
  FMOE_READ_OPTIONAL(id, message, fix, evidence, caused_by, accepted)
}

void to_json(Json& json, const Coverage& value) {
  json = {{"models", value.models}, {"gaps", value.gaps}, {"ranges", value.ranges}};
  if (!value.engines.empty()) json["engines"] = value.engines;
}

void from_json(const Json& json, Coverage& value) {
  value = {.models = json.at("models")};
  FMOE_READ_OPTIONAL(gaps, ranges, engines)
}

void to_json(Json& json, const DeviceReport& value) {
  json = {{"id", value.id},           {"name", value.name},        {"uuid", value.uuid},
          {"pci", value.pci},         {"arch", value.arch},        {"evidence", value.evidence},
          {"code", value.code},       {"not_run", value.not_run},  {"wedged", value.wedged},
          {"verdict", value.verdict}, {"coverage", value.coverage}};
  if (!value.hindered.empty()) json["hindered"] = value.hindered;
  if (!value.cut_short.empty()) json["cut_short"] = value.cut_short;
}

void from_json(const Json& json, DeviceReport& value) {
  value = {.id = json.at("id")};
  FMOE_READ_OPTIONAL(name, uuid, pci, arch, evidence, code, not_run, wedged, verdict, coverage, hindered,
                     cut_short)
}

void to_json(Json& json, const GateResult& value) {
  json = {{"passed", value.passed()}, {"stack", value.stack}, {"changes", value.changes}};
}

void from_json(const Json& json, GateResult& value) {
  json.at("stack").get_to(value.stack);
  json.at("changes").get_to(value.changes);
}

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
    if (value.has_wrong_values()) json["wrong_at"] = value.wrong_at;
    if (!value.out_of_reach_of.empty()) json["out_of_reach_of"] = value.out_of_reach_of;
    if (!value.reached_by_presets) json["reached_by_presets"] = false;
    if (!value.accepted.empty()) json["accepted"] = value.accepted;
  }
}

void from_json(const Json& json, CaseResult& value) {
  value = {.id = json.at("id"),
           .device = json.at("device"),
           .op = json.at("op"),
           .impl = json.at("impl"),
           .mode = json.at("mode"),
           .status = json.at("status"),
           .detail = json.at("detail")};
  FMOE_READ_OPTIONAL(calls, seconds)
  if (!value.failed()) return;
  FMOE_READ_OPTIONAL(seed, intermittent, in_graph, reproduce, wrong_at, out_of_reach_of, reached_by_presets,
                     accepted)
}

void to_json(Json& json, const Outcome& value) {
  json = {{"implementation", value.implementation},
          {"passed", value.passed},
          {"skipped", value.skipped},
          {"failures", value.failures},
          {"replayed", value.replayed},
          {"why_skipped", value.why_skipped},
          {"notes", value.notes}};
  if (!value.microseconds.empty()) json["microseconds"] = value.microseconds;
}

// A record that has lost its failures must not read as a pass, so only the timings may be absent.
void from_json(const Json& json, Outcome& value) {
  value = {json.at("implementation"), json.at("passed"),      json.at("skipped"), json.at("failures"),
           json.at("replayed"),       json.at("why_skipped"), json.at("notes")};
  FMOE_READ_OPTIONAL(microseconds)
}

void to_json(Json& json, const Choice& value) {
  json = {
      {"device", value.device},  {"op", value.op},         {"impl", value.impl ? Json(*value.impl) : Json()},
      {"forced", value.forced},  {"reason", value.reason}, {"variables", value.variables},
      {"verdict", value.verdict}};
  if (value.by_speed) json["by_speed"] = true;
  if (!value.engine.empty()) {
    json.update({{"engine", value.engine},
                 {"arguments", value.arguments},
                 {"plain_start_safe", value.plain_start_safe}});
  }
}

void from_json(const Json& json, Choice& value) {
  value = {.device = json.at("device"), .op = json.at("op")};
  if (!json.at("impl").is_null()) value.impl = json["impl"];
  value.verdict = value.impl ? Verdict::safe : Verdict::unverified;
  FMOE_READ_OPTIONAL(engine, forced, reason, variables, arguments, plain_start_safe, verdict, by_speed)
}

void to_json(Json& json, const Report& report) {
  json = {{"schema_version", kSchemaVersion},
          {"tool_version", report.written_by},
          {"verdict", report.verdict},
          {"reason", report.reason},
          {"scope", report.scope()},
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
          {"selection", report.selection},
          {"served", report.served},
          {"not_checked", report.not_checked},
          {"liberties", report.liberties}};
  if (!report.backend.empty()) json["backend"] = report.backend;
  if (!report.also_unverified.empty()) json["also_unverified"] = report.also_unverified;
  if (report.gate) json["gate"] = *report.gate;
  if (report.hunt) json["hunt"] = *report.hunt;
}

}  // namespace fmoe
