#include "doctor/compile.hpp"

#include <mutex>

#include <fmt/format.h>

#include "core/parallel.hpp"
#include "core/text.hpp"
#include "doctor/setup.hpp"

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
                                       const RunOptions& run) {
  std::vector<CompileResult> results(targets.size());
  std::mutex mutex;
  size_t done = 0;
  parallel_for(targets.size(), usable_cores(), [&](size_t i) {
    // The one that a check would try first.
    const std::vector<std::string>& compilers =
        backend_of_target(targets[i]) == "hip" ? host.hip.compilers : host.nvrtc;
    results[i] = compilers.empty() ? CompileResult{.target = targets[i], .detail = absence(targets[i], host)}
                                   : compile_target(targets[i], compilers.front(), run.timeout_seconds);
    const std::lock_guard lock(mutex);
    run.progress(++done, targets.size(), targets[i]);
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

CompileReport perform_compile(const Request& request) {
  CompileReport report;
  const Host host = probe_for(request, report.findings);
  report.facts = facts_of(host);
  report.results = compile_all(request.targets.empty() ? supported_targets() : request.targets, host,
                               run_options(request));
  Judgement& whole = report.judgement;
  for (const CompileResult& result : report.results) {
    if (result.status > Status::pass)
      whole.worsen(Verdict::unsafe, report.findings.emplace_back(finding_for(result)).message);
    if (result.status == Status::skip && !request.targets.empty())
      whole.worsen(Verdict::unverified, result.target + " was not compiled: " + result.detail);
  }
  if (std::ranges::count(report.results, Status::pass, &CompileResult::status) == 0)
    whole.worsen(Verdict::unverified, "no target could be compiled");
  return report;
}

}  // namespace fmoe
