#include "doctor/check.hpp"

#include "cli/commands.hpp"
#include "cli/gating.hpp"
#include "doctor/bench.hpp"
#include "reports/timings.hpp"

namespace fmoe {

int check_command(const Options& options) {
  return deliver_report(options, [&] { return perform_check(options); });
}

int bench_command(const Options& options) {
  const Output output(options);
  const BenchReport report = perform_bench(options);
  output.document(timings_document(report), timings_json(report));
  return exit_code(report.checked.verdict, false);
}

}  // namespace fmoe
