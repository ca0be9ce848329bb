#include "reports/timings.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "reports/stack.hpp"

namespace fmoe {
namespace {

// Null unless `ours` is ours, and an engine ran the same benchmark.
const Timing* fastest_peer(const Timing& ours, const std::vector<Timing>& all) {
  const Timing* best = nullptr;
  for (const Timing& other : all) {
    if (other.engine.empty() || !other.not_timed.empty() || other.op != ours.op ||
        other.parameters != ours.parameters)
      continue;
    if (best == nullptr || other.microseconds < best->microseconds) best = &other;
  }
  return ours.engine.empty() ? best : nullptr;
}

Table limits_table(const DeviceTimings& one) {
  Table table{fmt::format("{}  {} ({})", one.device.id, one.device.name, one.device.evidence)};
  const auto add = [&](const std::string& name, double value, double unit, const char* unit_name) {
    if (value > 0) table.rows.push_back({{name}, {fmt::format("{:.1f} {}", value / unit, unit_name)}});
  };
  add("Reading the GPU's memory", one.limits.device_read, 1e9, "GB/s");
  add("Matrix units, bf16", one.limits.arithmetic, 1e12, "TFLOP/s");
  add("Uploading", one.limits.upload, 1e9, "GB/s");
  add("Reading the host's memory, " + count_of(one.limits.threads, "thread"), one.limits.host_read, 1e9,
      "GB/s");
  return table;
}

std::string speed_up_text(const Timing& timing, const std::vector<Timing>& all) {
  const Timing* peer = fastest_peer(timing, all);
  if (peer == nullptr) return "";
  return fmt::format("{:.2f} over {}", peer->microseconds / timing.microseconds, peer->impl);
}

void add_operations(const std::vector<Timing>& timings, std::vector<Table>& tables) {
  for (const Timing& timing : timings) {
    if (timing.microseconds == 0 && !timing.failed) continue;
    if (tables.back().title != timing.op) {
      tables.push_back(
          {timing.op, {"Tokens", "Implementation", "Microseconds", "Of the limit", "Speed-up", "Shape"}});
    }
    TableRow row = {{std::to_string(timing.tokens)}, {timing.impl}};
    if (timing.failed) {
      row.insert(row.end(), {{"failed", Verdict::unsafe}, {}, {timing.not_timed}});
    } else {
      row.insert(row.end(), {{fmt::format("{:.2f}", timing.microseconds)},
                             {fmt::format("{:.0f}%", 100 * timing.share_of_limit)},
                             {speed_up_text(timing, timings)}});
    }
    row.push_back(code_cell(timing.parameters));
    tables.back().rows.push_back(row);
  }
}

Table advice_table(const std::string& model, const std::vector<Estimate>& advice) {
  const bool has_answer = !advice.empty() && advice.front().microseconds > 0;
  Table table{
      fmt::format("Advice for {}: {}", model, has_answer ? name_of(advice.front().placement) : "none"),
      {"Placement", "Estimated ms in experts for a token", "Why"}};
  for (const Estimate& estimate : advice) {
    table.rows.push_back(
        {{name_of(estimate.placement)},
         {estimate.microseconds > 0 ? fmt::format("{:.2f}", estimate.microseconds / 1000) : "not possible"},
         {estimate.reason}});
  }
  return table;
}

Json advice_json(const std::vector<Estimate>& advice) {
  Json json = {{"placement", advice.front().microseconds > 0 ? Json(advice.front().placement) : Json()}};
  for (const Estimate& estimate : advice) {
    json["estimates"].push_back(
        {{"placement", estimate.placement},
         {"microseconds", estimate.microseconds > 0 ? Json(estimate.microseconds) : Json()},
         {"reason", estimate.reason}});
  }
  return json;
}

}  // namespace

Document timings_document(const BenchReport& report) {
  const Report& checked = report.checked;
  Document document{verdict_cell(checked.verdict), "bench, scope: " + checked.scope(), checked.reason};
  if (const std::string stack = stack_in_brief(checked); !stack.empty()) document.headline += "; " + stack;
  for (const DeviceTimings& one : report.devices) {
    document.tables.push_back(limits_table(one));
    add_operations(one.timings, document.tables);
    document.tables.push_back(advice_table(report.model, one.advice));
  }
  Table& changed = document.tables.emplace_back(Table{"Selected for speed"});
  for (const Choice& choice : checked.selection) {
    if (choice.by_speed) changed.rows.push_back({{choice.device}, {choice.op}, {choice.reason}});
  }
  return document;
}

Json timings_json(const BenchReport& report) {
  const Report& checked = report.checked;
  Json json = {
      {"schema_version", kSchemaVersion},   {"tool_version", checked.written_by},
      {"verdict", checked.verdict},         {"reason", checked.reason},
      {"scope", checked.scope()},           {"backend", checked.backend},
      {"fingerprint", checked.fingerprint}, {"created", utc_now()},
      {"stack", stack_in_brief(checked)},   {"model", report.model.empty() ? Json() : Json(report.model)},
      {"devices", Json::array()},           {"benchmarks", Json::array()},
      {"not_timed", Json::array()},         {"selection", checked.selection}};
  for (const DeviceTimings& one : report.devices) {
    json["devices"].push_back({{"id", one.device.id},
                               {"name", one.device.name},
                               {"evidence", one.device.evidence},
                               {"limits", one.limits},
                               {"advice", one.advice.empty() ? Json() : advice_json(one.advice)}});
    for (const Timing& timing : one.timings) {
      Json row = {{"device", timing.device},
                  {"op", timing.op},
                  {"impl", timing.impl},
                  {"tokens", timing.tokens},
                  {"parameters", timing.parameters}};
      if (!timing.not_timed.empty()) {
        row.update({{"reason", timing.not_timed}, {"failed", timing.failed}});
      } else {
        row.update({{"microseconds", timing.microseconds}, {"share_of_limit", timing.share_of_limit}});
        if (const Timing* peer = fastest_peer(timing, one.timings))
          row.update({{"peer", peer->impl}, {"speed_up", peer->microseconds / timing.microseconds}});
      }
      json[timing.not_timed.empty() ? "benchmarks" : "not_timed"].push_back(row);
    }
  }
  return json;
}

}  // namespace fmoe
