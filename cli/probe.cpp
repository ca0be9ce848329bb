#include "doctor/probe.hpp"

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "core/text.hpp"
#include "reports/json_report.hpp"
#include "reports/probe_screen.hpp"

namespace fmoe {

int probe_command(const Options& options) {
  const Output output(options);
  const Report report = perform_probe(options);
  output.both(render_probe(report, output.colour()), render_json(report));
  return report.verdict == Verdict::unsafe ? 1 : 0;
}

int snapshot_command(const Options& options) {
  save_snapshot(options, options.subject);
  print(fmt::format("Saved. Read it anywhere with:\n  fmoe-doctor probe --root {}{}\n",
                    shell_quote(options.subject),
                    options.targets.empty() ? "" : " --target " + shell_quote(options.targets.front())));
  return 0;
}

}  // namespace fmoe
