#include "suites/harness/compile.hpp"

#include <mutex>

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/setup.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "reports/terminal.hpp"

namespace fmoe {
namespace {

std::string compiler_name(const std::string& target) {
  return backend_of_target(target) == "hip" ? "hipRTC" : "NVRTC";
}

std::string absence(const std::string& target, const Host& host) {
  const bool has_hip_5 =
      backend_of_target(target) == "hip" && glob_match("*/libamdhip64.so.5*", host.hip.runtime);
  return has_hip_5 ? host.hip.runtime + " is HIP 5, and HIP 6 or later is needed"
                   : "no " + compiler_name(target) + " is installed";
}

std::vector<CompileResult> compile_all(const std::vector<std::string>& targets, const Host& host,
                                       double timeout_seconds) {
  std::vector<CompileResult> results(targets.size());
  Progress progress;
  std::mutex mutex;
  size_t done = 0;
  parallel_for(targets.size(), usable_cores(), [&](size_t i) {
    // The one that a check would try first.
    const std::vector<std::string>& compilers =
        backend_of_target(targets[i]) == "hip" ? host.hip.compilers : host.nvrtc;
    results[i] = compilers.empty() ? CompileResult{.target = targets[i], .detail = absence(targets[i], host)}
                                   : compile_target(targets[i], compilers.front(), timeout_seconds);
    const std::lock_guard lock(mutex);
    progress.show(++done, targets.size(), targets[i]);
  });
  return results;
}

std::string fix_for(const CompileResult& result, const std::string& name) {
  if (result.status == Status::timeout) return "Raise --timeout.";
  if (result.status == Status::fail)
    return fmt::format("See the log above, or name another {} in FMOE_{}.", name, upper(name));
  return fmt::format("This {} is broken, or does not know {}. Install a later one, or name one in FMOE_{}.",
                     name, result.target, upper(name));
}

Finding finding_for(const CompileResult& result) {
  const bool answered = result.status == Status::fail;
  const std::string name = compiler_name(result.target);
  return {answered ? "compile-failed" : "compiler-crashed",
          Severity::error,
          fmt::format("{} {} for {}: {}", result.compiler, answered ? "gave an error" : "crashed or hung",
                      result.target, result.detail),
          fix_for(result, name),
          {{"target", result.target}, {"compiler", result.compiler}, {"error", result.detail}}};
}

}  // namespace

int compile_command(const Options& options) {
  const Output output(options);
  std::vector<Finding> findings;
  const Host host = probe_for(options, findings);
  const std::vector<CompileResult> results =
      compile_all(options.targets.empty() ? supported_targets() : options.targets, host,
                  run_options(options).timeout_seconds);

  Judgement whole;
  Json rows = Json::array();
  std::string text;
  for (const CompileResult& result : results) {
    if (result.status > Status::pass)
      whole.worsen(Verdict::unsafe, findings.emplace_back(finding_for(result)).message);
    if (result.status == Status::skip && !options.targets.empty())
      whole.worsen(Verdict::unverified, result.target + " was not compiled: " + result.detail);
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
  if (std::ranges::count(results, Status::pass, &CompileResult::status) == 0)
    whole.worsen(Verdict::unverified, "no target could be compiled");
  const Json json = {{"schema_version", kSchemaVersion},
                     {"verdict", whole.verdict},
                     {"reason", whole.reason},
                     {"evidence", "compile-only"},
                     {"facts", facts_of(host)},
                     {"findings", findings},
                     {"targets", rows}};
  output.both(fmt::format("{}  compiled only: no kernel ran\n\n{}{}",
                          paint(name_of(whole.verdict), whole.verdict, output.colour()), text,
                          render_findings(findings, output.colour())),
              dump_json(json, 2) + "\n");
  return exit_code(whole.verdict, false);
}

}  // namespace fmoe
