#include "reports/served.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

TableCell served_status_cell(ServedStatus status) {
  if (status == ServedStatus::pass) return {"passes", Verdict::safe};
  if (status == ServedStatus::fail) return {"fails", Verdict::unsafe};
  return {name_of(status), Verdict::unverified};
}

std::string served_name(const Served& result) {
  return (result.backend.empty() ? result.engine : result.backend) + (result.eager ? " without graphs" : "") +
         (result.is_default && !result.backend.empty() ? " (default)" : "");
}

}  // namespace

std::string served_headline(const Report& report) {
  if (report.served.empty()) return "";
  const Served& first = report.served.front();
  std::vector<std::string> parts = {trim(first.engine + " " + first.version), first.model};
  if (first.tp > 1) parts.push_back(fmt::format("{} {}", first.ep ? "EP" : "TP", first.tp));
  for (const DeviceReport& device : report.devices)
    add_once(parts, "on " + (report.backend == "cpu" ? "the processor" : device.name));
  return join(parts, ", ");
}

Table served_table(const Report& report) {
  Table table{"The engine's layer", {"Device", "Back end", "Result", "Kernel", "Why"}};
  for (const Served& result : report.served) {
    table.rows.push_back({{result.device},
                          {served_name(result)},
                          served_status_cell(result.status),
                          code_cell(result.kernel),
                          {result.reason}});
  }
  return table;
}

std::string served_advice(const Report& report) {
  for (const Choice& choice : report.selection) {
    if (choice.op == "layer" && !choice.arguments.empty()) return join(choice.arguments, " ");
  }
  return "";
}

std::string served_lines(const Report& report, bool colour) {
  size_t width = 0;
  for (const Served& result : report.served) {
    if (result.status != ServedStatus::unavailable) width = std::max(width, served_name(result).size());
  }
  std::string text;
  std::vector<std::string> refused;
  for (const Served& result : report.served) {
    if (result.status == ServedStatus::unavailable) {
      add_once(refused, result.backend);
      continue;
    }
    const TableCell status = served_status_cell(result.status);
    text += fmt::format(
        "  {}{:<{}}  {}  {:.200}\n", report.devices.size() > 1 ? result.device + "  " : "",
        one_line(served_name(result)), width,
        paint(fmt::format("{:<10}", status.text), status.tone.value_or(Verdict::unverified), colour),
        one_line(result.reason));
  }
  if (!refused.empty()) text += fmt::format("  unavailable here: {}\n", one_line(join(refused, ", ")));
  return text;
}

}  // namespace fmoe
