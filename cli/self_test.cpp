#include "doctor/self_test.hpp"

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "core/text.hpp"
#include "reports/terminal.hpp"

namespace fmoe {

int self_test_command(const Options& options) {
  const Output output(options);
  const auto show_device = [&](const DeviceReport& device) {
    output.text(fmt::format("{}  {} ({})\n", device.id, one_line(device.name), device.evidence));
  };
  const auto show_row = [&](const Json& row, bool is_good) {
    const Json& choices = row["selection"];
    const std::string chosen = choices.size() != 1            ? ""
                               : choices[0]["impl"].is_null() ? "-> none"
                                                              : "-> " + choices[0]["impl"].get<std::string>();
    output.text(fmt::format("  {} {:<22} {:<16} {:.100}\n",
                            paint(fmt::format("{:<11}", row["result"].get<std::string>()),
                                  is_good ? Verdict::safe : Verdict::unsafe, output.colour()),
                            row["id"].get<std::string>(), chosen,
                            one_line(row["detail"].get<std::string>())));
  };
  const SelfTestReport report = perform_self_test(options, {show_device, show_row});
  const auto& [verdict, reason, also_unverified] = report.judgement;
  const bool passed = allows_start(verdict);
  const Json json = {{"schema_version", kSchemaVersion},
                     {"passed", passed},
                     {"backend", report.backend},
                     {"faults", report.rows}};
  output.both(
      fmt::format("self-test {}: {} of {} caught and avoided{}{}\n", passed ? "passed" : "did not pass",
                  report.caught, count_of(report.planted, "planted fault"), reason.empty() ? "" : "; ",
                  one_line(reason)),
      dump_json(json, 2) + "\n");
  return exit_code(verdict, false);
}

}  // namespace fmoe
