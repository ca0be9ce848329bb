#include "doctor/check.hpp"

#include "cli/commands.hpp"
#include "cli/gating.hpp"
#include "cli/saved.hpp"
#include "core/error.hpp"
#include "doctor/bench.hpp"
#include "reports/timings.hpp"

namespace fmoe {

int check_command(const Options& options) {
  if (options.if_stale && (options.is_partial() || !options.baseline.empty()))
    throw UsageError(
        "--if-stale may answer from the record, so it does not go with filters, plug-ins or --baseline");
  return deliver_report(options, [&] {
    if (std::optional<Report> saved = verdict_that_holds(options)) return *saved;
    return perform_check(options.if_stale ? with_earlier_adapters(options) : options);
  });
}

int bench_command(const Options& options) {
  const Output output(options);
  const BenchReport report = perform_bench(options);
  output.document(timings_document(report), timings_json(report));
  return exit_code(report.checked.verdict, false);
}

}  // namespace fmoe
