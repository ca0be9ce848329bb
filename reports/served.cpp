#include "reports/served.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

std::string model_and_ranks(const Served& result) {
  return result.model + (result.tp > 1 ? fmt::format(", {} {}", result.ep ? "EP" : "TP", result.tp) : "");
}

}  // namespace

bool is_of_a_layer(const Report& report) {
  return !report.served.empty() &&
         std::ranges::count(report.selection, "layer", &Choice::op) == std::ssize(report.selection);
}

std::string layout_name(const Served& result) { return result.engine + ", " + model_and_ranks(result); }

TableCell served_status_cell(ServedStatus status) {
  if (status == ServedStatus::pass) return {"passes", Verdict::safe};
  if (status == ServedStatus::fail) return {"fails", Verdict::unsafe};
  return {name_of(status), Verdict::unverified};
}

std::string served_name(const Served& result) {
  return (result.backend.empty() ? result.engine : result.backend) + (result.eager ? " without graphs" : "") +
         (result.is_default && !result.backend.empty() ? " (default)" : "");
}

Verdict layer_verdict(const Report& report, const Served& result) {
  std::optional<Verdict> worst;
  for (const Choice& choice : report.selection) {
    if (choice.op == "layer" && choice.engine == result.engine)
      worst = std::max(worst.value_or(Verdict::safe), choice.verdict);
  }
  return worst.value_or(Verdict::unverified);
}

std::string served_headline(const Report& report) {
  if (report.served.empty()) return "";
  Variables versions;
  for (const Served& result : report.served)
    versions[result.engine] = std::max(versions[result.engine], result.version);
  std::vector<std::string> parts;
  const std::string given_engine = text_at(report.facts, "/request/engine");
  for (const Served& result : report.served)
    add_once(parts,
             trim((given_engine.empty() ? result.engine : given_engine) + " " + versions[result.engine]));
  const std::string given_model = one_line(text_at(report.facts, "/request/model"));
  const std::string model = model_and_ranks(report.served.front());
  parts.push_back(given_model.empty() ? model : fmt::format("{} ({})", given_model, model));
  for (const DeviceReport& device : report.devices)
    add_once(parts, "on " + (report.backend == "cpu" ? "the processor" : device.name));
  return join(parts, ", ");
}

Table served_table(const Report& report) {
  Table table{"The engine's layer", {"Device", "Engine", "Back end", "Result", "Kernel", "Why"}};
  for (const Served& result : report.served) {
    table.rows.push_back({{result.device},
                          {result.engine},
                          {served_name(result)},
                          served_status_cell(result.status),
                          code_cell(result.kernel),
                          {result.reason}});
  }
  return table;
}

std::string served_advice(const Report& report, const std::string& engine) {
  for (const Choice& choice : report.selection) {
    if (choice.op == "layer" && choice.engine == engine && choice.verdict == Verdict::degraded)
      return start_words(choice.variables, choice.arguments);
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
