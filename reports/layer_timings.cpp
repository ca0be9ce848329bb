#include "reports/layer_timings.hpp"

#include <cmath>
#include <set>

#include <fmt/format.h>

#include "core/sorting.hpp"
#include "core/text.hpp"
#include "reports/served.hpp"
#include "reports/summary.hpp"

namespace fmoe {
namespace {

struct RankedBackend {
  const Served* result;
  double relative_time;  // Over the first's, in the geometric mean of the sizes that every back end ran.
};

std::vector<RankedBackend> rank_backends(const Report& report, const std::string& device) {
  std::vector<RankedBackend> ranking;
  size_t common_sizes = SIZE_MAX;
  for (const Served& result : report.served) {
    if (result.device != device || result.status != ServedStatus::pass || result.microseconds.empty())
      continue;
    ranking.push_back({&result, 0});
    common_sizes = std::min(common_sizes, result.microseconds.size());
  }
  for (RankedBackend& one : ranking) {
    double logarithms = 0;
    auto time = one.result->microseconds.begin();
    for (size_t i = 0; i < common_sizes; ++i) logarithms += std::log(time++->second);
    one.relative_time = std::exp(logarithms / static_cast<double>(common_sizes));
  }
  sort_rising(ranking, &RankedBackend::relative_time);
  const double fastest = ranking.empty() ? 1 : ranking.front().relative_time;
  for (RankedBackend& one : ranking) one.relative_time /= fastest;
  return ranking;
}

Table ranking_table(const Report& report, const std::string& device) {
  const std::vector<RankedBackend> ranking = rank_backends(report, device);
  std::set<int> sizes;
  for (const RankedBackend& one : ranking) {
    for (const auto& [tokens, time] : one.result->microseconds) sizes.insert(tokens);
  }
  Table table{"Microseconds for one layer on " + device + ", the fastest first", {"Back end", "Relative"}};
  for (const int tokens : sizes) table.header.push_back(fmt::format("T={}", tokens));
  table.header.emplace_back("Start it with");
  for (const auto& [result, relative_time] : ranking) {
    TableRow& row =
        table.rows.emplace_back(TableRow{{served_name(*result)}, {fmt::format("{:.2f}", relative_time)}});
    for (const int tokens : sizes) {
      const auto time = result->microseconds.find(tokens);
      row.push_back({time == result->microseconds.end() ? "-" : fmt::format("{:.0f}", time->second)});
    }
    row.push_back(code_cell(join(result->arguments, " ")));
  }
  return table;
}

}  // namespace

Document layer_timings_document(const Report& report) {
  Document document{verdict_cell(report.verdict),
                    served_headline(report) + "; bench, " + describe_scope(report), report.reason};
  for (const DeviceReport& device : report.devices)
    document.tables.push_back(ranking_table(report, device.id));
  Table& untimed = document.tables.emplace_back(Table{"Not timed"});
  for (const Served& result : report.served) {
    if (result.status == ServedStatus::pass && !result.microseconds.empty()) continue;
    untimed.rows.push_back(
        {{result.device}, {served_name(result)}, served_status_cell(result.status), {result.reason}});
  }
  return document;
}

Json layer_timings_json(const Report& report) {
  Json ranking = Json::array();
  for (const DeviceReport& device : report.devices) {
    for (const auto& [result, relative_time] : rank_backends(report, device.id)) {
      Json& entry = ranking.emplace_back(Json{{"device", device.id},
                                              {"backend", result->backend},
                                              {"eager", result->eager},
                                              {"arguments", result->arguments},
                                              {"relative_time", relative_time}});
      for (const auto& [tokens, time] : result->microseconds)
        entry["times"].push_back({{"tokens", tokens}, {"microseconds", time}});
    }
  }
  return {{"schema_version", kSchemaVersion},
          {"tool_version", report.written_by},
          {"verdict", report.verdict},
          {"reason", report.reason},
          {"scope", report.scope()},
          {"backend", report.backend},
          {"fingerprint", report.fingerprint},
          {"created", report.created},
          {"selection", report.selection},
          {"served", report.served},
          {"ranking", ranking}};
}

}  // namespace fmoe
