#include "reports/json_report.hpp"

#include "core/text.hpp"
#include "reports/resources.hpp"

namespace fmoe {

std::string render_json(const Report& report) {
  Json json = report;
  std::vector<std::string> lines;
  for (const Json& result : json["cases"]) lines.push_back("\n    " + dump_json(result));
  json.erase("cases");
  std::string text = dump_json(json, 2);
  text.resize(text.size() - std::string_view("\n}").size());
  return text + ",\n  \"cases\": [" + join(lines, ",") + "\n  ]\n}\n";
}

std::string_view report_schema() { return report_resource("report.schema.json"); }

}  // namespace fmoe
