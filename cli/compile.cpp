#include "doctor/compile.hpp"

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "core/text.hpp"
#include "reports/terminal.hpp"

namespace fmoe {

int compile_command(const Options& options) {
  const Output output(options);
  const CompileReport report = perform_compile(options);
  Json rows = Json::array();
  std::string text;
  for (const CompileResult& result : report.results) {
    const std::string what = result.status == Status::pass
                                 ? count_of(result.programs, "program") + " with " + result.compiler
                                 : result.detail;
    text += fmt::format("  {:<8} {:<8} {:.200}\n", result.target, name_of(result.status), one_line(what));
    rows.push_back({{"target", result.target},
                    {"status", result.status},
                    {"compiler", result.compiler},
                    {"detail", result.detail},
                    {"programs", result.programs},
                    {"seconds", result.seconds}});
  }
  const auto& [verdict, reason, also_unverified] = report.judgement;
  const Json json = {{"schema_version", kSchemaVersion},
                     {"verdict", verdict},
                     {"reason", reason},
                     {"evidence", "compile-only"},
                     {"facts", report.facts},
                     {"findings", report.findings},
                     {"targets", rows}};
  output.both(fmt::format("{}  compiled only: no kernel ran\n\n{}{}",
                          paint(name_of(verdict), verdict, output.colour()), text,
                          render_findings(report.findings, output.colour())),
              dump_json(json, 2) + "\n");
  return exit_code(verdict, false);
}

}  // namespace fmoe
