#include "reports/monitoring.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "reports/escape.hpp"
#include "reports/served.hpp"
#include "reports/stack.hpp"
#include "reports/summary.hpp"

namespace fmoe {
namespace {

constexpr std::time_t kLabelSeconds = std::time_t{24} * 3600;
// The reader ignores a file above 64 KiB, and a line has at most 168 bytes.
constexpr size_t kMostLabels = 380;

// Samples with equal labels add up, since a repeated one would have the whole file refused.
class Gauges {
 public:
  using Labels = std::initializer_list<std::pair<const char*, std::string>>;

  void start(const char* name, const char* help) { m_metrics.push_back({name, help}); }

  void add(Labels labels, double value) {
    std::vector<std::string> parts;
    for (const auto& [name, text] : labels)
      parts.push_back(fmt::format("{}=\"{}\"", name, escape_prometheus(text)));
    m_metrics.back().samples[parts.empty() ? "" : "{" + join(parts, ",") + "}"] += value;
  }

  std::string text() const {
    std::string text;
    for (const auto& [name, help, samples] : m_metrics) {
      if (!samples.empty())
        text += fmt::format("# HELP fmoe_doctor_{0} {1}\n# TYPE fmoe_doctor_{0} gauge\n", name, help);
      for (const auto& [labels, value] : samples)
        text += fmt::format("fmoe_doctor_{}{} {}\n", name, labels, value);
    }
    return text;
  }

 private:
  struct Metric {
    const char* name;
    const char* help;
    std::map<std::string, double> samples;
  };

  std::vector<Metric> m_metrics;
};

// What a scheduler can select on: GPUs really ran everything, and there is a safe path for it all.
bool is_ready(const Report& report) {
  return allows_start(report.verdict) && !report.partial && report.gate.value_or(GateResult{}).passed() &&
         !report.devices.empty() &&
         std::ranges::count(report.devices, "hardware", &DeviceReport::evidence) ==
             std::ssize(report.devices);
}

}  // namespace

std::string render_prometheus(const Report& report) {
  Gauges gauges;
  gauges.start("verdict", "1 for the host's verdict, 0 for the others.");
  for (const std::string_view name : names_of(Verdict{}))
    gauges.add({{"verdict", std::string(name)}}, name == name_of(report.verdict) ? 1 : 0);
  gauges.start("ready", "1 when a whole check on real GPUs left a safe path for every operation.");
  gauges.add({}, is_ready(report) ? 1 : 0);
  gauges.start("info", "What was checked, and by which version.");
  gauges.add({{"version", report.written_by},
              {"backend", report.backend},
              {"scope", report.scope()},
              {"level", name_of(report.level)},
              {"fingerprint", report.fingerprint}},
             1);
  gauges.start("check_timestamp_seconds", "When the check ran; 0 when none has.");
  gauges.add({}, static_cast<double>(seconds_since_epoch(report.created)));
  gauges.start("check_duration_seconds", "How long the check took.");
  if (!report.from_record) gauges.add({}, report.seconds);
  gauges.start("gate_passed", "1 when the baseline and the requirements were met.");
  if (report.gate) gauges.add({}, report.gate->passed() ? 1 : 0);
  gauges.start("device_info", "A device and its verdict.");
  for (const DeviceReport& device : report.devices) {
    gauges.add({{"device", device.id},
                {"name", device.name},
                {"uuid", device.uuid},
                {"evidence", device.evidence},
                {"verdict", name_of(device.verdict)}},
               1);
  }
  gauges.start("selected", "1 when the operation has a safe implementation, else 0.");
  for (const Choice& choice : report.selection) {
    gauges.add({{"device", choice.device},
                {"op", choice.op},
                {"engine", choice.engine},
                {"impl", choice.impl.value_or("")}},
               choice.impl ? 1 : 0);
  }
  gauges.start("served", "1 when a back end of an engine's layer passed for the model, else 0.");
  for (const Served& result : report.served) {
    gauges.add({{"device", result.device},
                {"engine", result.engine},
                {"model", result.model},
                {"tp", std::to_string(result.tp)},
                {"ep", fmt::to_string(result.ep)},
                {"backend", result.backend},
                {"eager", fmt::to_string(result.eager)},
                {"default", fmt::to_string(result.is_default)},
                {"status", name_of(result.status)}},
               result.status == ServedStatus::pass ? 1 : 0);
  }
  gauges.start("cases", "Cases by result. A saved record has only the failed ones.");
  for (const CaseGroup& group : group_cases(report)) {
    const auto add = [&](const char* result, size_t count) {
      gauges.add({{"device", group.device}, {"op", group.op}, {"impl", group.impl}, {"result", result}},
                 static_cast<double>(count));
    };
    add("failed", group.failures.size());
    if (report.from_record) continue;
    add("passed", group.passed);
    add("skipped", group.skipped);
  }
  gauges.start("findings", "Findings about the installation.");
  for (const Finding& finding : report.findings)
    gauges.add({{"id", finding.id}, {"severity", name_of(finding.severity)}}, 1);
  gauges.start("not_checked", "What the verdict does not cover.");
  for (const NotChecked& omission : report.not_checked)
    gauges.add({{"kind", name_of(omission.kind)}, {"what", omission.what}, {"device", omission.device}}, 1);
  gauges.start("model_covered", "1 for a model that the device's passes cover.");
  for (const DeviceReport& device : report.devices) {
    for (const std::string& model : device.coverage.models)
      gauges.add({{"device", device.id}, {"model", model}}, 1);
  }
  return gauges.text();
}

std::string render_labels(const Report& report, const std::string& known_at) {
  Variables details;
  for (const StackPart& part : stack_of(report)) {
    if (part.prominent && !part.value.empty())
      details[as_label("stack." + lower(part.name))] = as_label(part.value);
  }
  for (const Choice& choice : report.selection) {
    const std::string impl = as_label(choice.impl.value_or("none"));
    const std::string name =
        as_label((choice.engine.empty() ? "op" : "engine." + choice.engine) + "." + choice.op);
    if (details.try_emplace(name, impl).first->second != impl) details[name] = "mixed";
  }
  for (const Served& result : report.served) {
    // The model comes last, since a long name is cut.
    const std::string name =
        fmt::format("served.{}.{}{}.{}", result.engine, result.ep ? "ep" : "tp", result.tp, result.model);
    details[as_label(name)] = name_of(layer_verdict(report, result));
  }
  std::vector<std::pair<std::string, std::string>> labels = {
      {"verdict", name_of(report.verdict)},
      {"ready", is_ready(report) ? "true" : "false"},
      {"scope", report.scope()},
      {"backend", as_label(report.backend)},
      {"fingerprint", as_label(report.fingerprint.substr(0, 12))}};
  std::map<std::string, std::string> omitted;
  for (const NotChecked& omission : report.not_checked) {
    const bool is_named = omission.kind == Omission::engine || omission.kind == Omission::scope;
    omitted[as_label("not-checked." + (is_named ? lower(omission.what) : name_of(omission.kind)))] = "true";
  }
  labels.insert(labels.end(), omitted.begin(), omitted.end());
  labels.insert(labels.end(), details.begin(), details.end());
  labels.resize(std::min(labels.size(), kMostLabels));

  const std::time_t expiry = seconds_since_epoch(known_at) + kLabelSeconds;
  std::tm utc{};
  std::array<char, 64> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%FT%TZ", gmtime_r(&expiry, &utc));
  std::string text = fmt::format("# +expiry-time={}\n", stamp.data());
  for (const auto& [name, value] : labels)
    text += fmt::format("fmoe-doctor.feature.node.kubernetes.io/{}={}\n", name, value);
  return text;
}

}  // namespace fmoe
