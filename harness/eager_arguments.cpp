#include "harness/eager_arguments.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "python/embedded_worker.hpp"
#include "spec/engine.hpp"

namespace fmoe {
namespace {

bool failed_in_a_graph(const Engine& engine, const std::vector<CaseResult>& cases) {
  return std::ranges::any_of(cases, [&](const CaseResult& result) {
    return result.failed() && result.in_graph && result.impl.starts_with(engine.name + ".");
  });
}

std::vector<std::string> ask_parser(const Engine& engine, const RunOptions& options, RunResults& results) {
  Json request = worker_request_for(engine);
  request["candidates"] = engine.eager_arguments;
  const Json facts =
      ask_python_worker(engine_worker_command(options.python), "arguments", request, kStartSeconds);
  if (facts.contains("footprint")) results.footprint.add(facts["footprint"]);
  auto taken = facts.value("taken", std::vector<std::string>{});
  if (taken.empty()) {
    results.findings.push_back(
        {"engine-flags-unknown",
         Severity::warning,
         fmt::format("{} failed inside a graph, and no flag that turns its graphs off could be confirmed: {}",
                     engine.name, facts.value("error", "its parser takes none that this release knows")),
         "Look for such a flag in its --help, or upgrade fmoe-doctor.",
         {{"tried", engine.eager_arguments}}});
  }
  return taken;
}

}  // namespace

void confirm_eager_arguments(const RunOptions& options, RunResults& results) {
  for (const Engine& engine : engines()) {
    const bool is_needed =
        !engine.eager_arguments.empty() && contains(options.engines, engine.name) &&
        (failed_in_a_graph(engine, results.cases) || failed_in_a_graph(engine, options.earlier_failures));
    const std::vector<std::string> taken =
        is_needed ? ask_parser(engine, options, results) : std::vector<std::string>{};
    for (Implementation& path : results.implementations) {
      if (path.engine == engine.name) path.eager_arguments = taken;
    }
  }
}

}  // namespace fmoe
