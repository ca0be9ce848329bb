#include "reports/saved_report.hpp"

#include <set>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/files.hpp"

namespace fmoe {
namespace {

class ReportReader {
 public:
  ReportReader(Json json, const std::string& source) : m_json(std::move(json)), m_source(source) {}

  Report read() {
    require_known_schema();
    Report report{.written_by = ""};
    std::string scope;
    field("verdict", report.verdict);
    field("scope", scope);
    field("fingerprint", report.fingerprint);
    report.facts = std::move(m_json["facts"]);
    if (!report.facts.is_object()) damaged("facts", "it must be an object");
    list("findings", report.findings);
    list("cases", report.cases);
    list("selection", report.selection);
    list("devices", report.devices);
    field("tool_version", report.written_by);
    field("reason", report.reason);
    field("also_unverified", report.also_unverified);
    field("backend", report.backend);
    field("created", report.created);
    field("level", report.level);
    field("seed", report.seed);
    field("seconds", report.seconds);
    field("partial", report.partial);
    field("from_record", report.from_record);
    list("injected", report.injected);
    list("served", report.served);
    list("not_checked", report.not_checked);
    field("liberties", report.liberties);
    if (m_json.contains("gate")) field("gate", report.gate.emplace());
    if (m_json.contains("hunt")) field("hunt", report.hunt.emplace());

    add_unlisted_devices(report);
    if (report.backend.empty() && scope == "cpu-only") report.backend = "cpu";
    if (report.backend.empty() && !report.devices.empty())
      report.backend = report.devices[0].id.substr(0, report.devices[0].id.find(':'));
    if (scope != report.scope()) damaged("scope", fmt::format("'{:.40}' does not fit the back end", scope));
    return report;
  }

 private:
  void require_known_schema() const {
    const auto version = m_json.find("schema_version");
    if (version == m_json.end() || !version->is_number()) foreign("schema_version");
    if (*version != kSchemaVersion) {
      throw UsageError(fmt::format("{} has schema_version {}, and this release reads {}{}", m_source,
                                   version->dump(), kSchemaVersion,
                                   *version > kSchemaVersion ? "; upgrade fmoe-doctor" : ""));
    }
    for (const char* name : {"verdict", "cases", "selection", "scope", "fingerprint", "facts", "findings"}) {
      if (!m_json.contains(name)) foreign(name);
    }
  }

  // `devices` is optional, and a case that belonged to none would escape the gate.
  static void add_unlisted_devices(Report& report) {
    std::set<std::string> known;
    for (const DeviceReport& device : report.devices) known.insert(device.id);
    const auto add = [&](const std::string& id) {
      if (known.insert(id).second) report.devices.push_back({.id = id, .verdict = report.verdict});
    };
    for (const CaseResult& result : report.cases) add(result.device);
    for (const Choice& choice : report.selection) add(choice.device);
  }

  template <typename Value>
  void convert(const Json& json, Value& value, const char* name, std::optional<size_t> index) const {
    try {
      json.get_to(value);
    } catch (const std::exception& error) {
      std::string_view cause = error.what();
      if (cause.starts_with("[json.")) cause.remove_prefix(cause.find("] ") + 2);
      damaged(index ? fmt::format("{}[{}]", name, *index) : name, cause);
    }
  }

  template <typename Value>
  void field(const char* name, Value& value) const {
    if (m_json.contains(name)) convert(m_json[name], value, name, std::nullopt);
  }

  template <typename Value>
  void list(const char* name, std::vector<Value>& values) const {
    if (!m_json.contains(name)) return;
    if (!m_json[name].is_array()) damaged(name, "it must be a list");
    values.reserve(m_json[name].size());
    for (const Json& item : m_json[name]) {
      const size_t index = values.size();
      convert(item, values.emplace_back(), name, index);
    }
  }

  [[noreturn]] void foreign(const char* missing) const {
    throw UsageError(fmt::format("{} is not a report of fmoe-doctor: it has no {}", m_source, missing));
  }

  [[noreturn]] void damaged(const std::string& where, std::string_view cause) const {
    throw UsageError(fmt::format("{} is a damaged report: {}: {:.200}", m_source, where, cause));
  }

  Json m_json;
  const std::string& m_source;
};

}  // namespace

Report parse_report(std::string_view text, const std::string& source) {
  return ReportReader(parse_json(text, source), source).read();
}

Report read_report(const std::string& path) {
  return parse_report(read_file_or_pipe(path), path == "-" ? "standard input" : path);
}

}  // namespace fmoe
