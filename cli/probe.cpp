#include "doctor/probe.hpp"

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "reports/probe_screen.hpp"

namespace fmoe {
namespace {

// The one that --engine-path names comes first. With no back end known, nothing of it was examined.
void require_named_engine_read(const Options& options, const Report& report) {
  if (options.probed_engine.empty() || !text_at(report.facts, "/ggml/0/backends").empty()) return;
  if (const std::string why = text_at(report.facts, "/ggml/0/unread"); !why.empty())
    throw UsageError("--engine-path: " + why);
}

}  // namespace

int probe_command(const Options& options) {
  const Output output(options);
  const Report report = perform_probe(options);
  require_named_engine_read(options, report);
  output.report(render_probe(report, output.colour()), report);
  const bool has_warning = std::ranges::count(report.findings, Severity::warning, &Finding::severity) > 0;
  return report.verdict == Verdict::unsafe || (options.strict && has_warning) ? 1 : 0;
}

int snapshot_command(const Options& options) {
  save_snapshot(options, options.subject);
  print(fmt::format("Saved. Read it anywhere with:\n  fmoe-doctor probe --root {}{}\n",
                    shell_quote(options.subject),
                    options.targets.empty() ? "" : " --target " + shell_quote(options.targets.front())));
  return 0;
}

}  // namespace fmoe
