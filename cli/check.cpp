#include "cli/commands.hpp"
#include "cli/gating.hpp"
#include "cli/model_layers.hpp"
#include "core/error.hpp"
#include "doctor/bench.hpp"
#include "doctor/served_check.hpp"
#include "reports/layer_timings.hpp"
#include "reports/timings.hpp"

namespace fmoe {

int check_command(const Options& options) {
  if (options.if_stale && (options.is_partial() || !options.baseline.empty()))
    throw UsageError(
        "--if-stale may answer from the record, so it does not go with filters, plug-ins or --baseline");
  return deliver_report(
      options, [&] { return check_or_recall(options.if_stale ? with_earlier_adapters(options) : options); });
}

int bench_command(const Options& options) {
  const Output output(options);
  if (!options.serve && options.layer != LayerOptions{})
    throw UsageError(
        "bench takes --tp, --ep and --max-tokens only with --engine, or a serve command after --");
  if (options.serve) {
    const Report report = perform_layer_bench(options, *options.serve);
    output.document(layer_timings_document(report), layer_timings_json(report));
    return exit_code(report.verdict, false);
  }
  const BenchReport report = perform_bench(options);
  output.document(timings_document(report), timings_json(report));
  return exit_code(report.checked.verdict, false);
}

}  // namespace fmoe
