#include "doctor/soak.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/setup.hpp"
#include "harness/harness.hpp"
#include "selection/outcomes.hpp"
#include "selection/select.hpp"
#include "suites/catalog.hpp"
#include "suites/faults.hpp"

namespace fmoe {
namespace {

// The paths that a quick check selects. A planted fault is left out of that, and then its victim is soaked.
std::optional<SoakPlan> plan_soak(const Target& target, const Request& request, Judgement& whole) {
  const Overrides overrides = current_overrides();
  RunOptions run = run_options(request);
  run.progress = nullptr;
  run.level = Level::quick;
  run.only = {"handshake/*", "hybrid/*"};
  run.choose_handshake = [&](const std::string& device, const std::vector<CaseResult>& cases) {
    return handshake_for(tally(device, own_implementations(), cases), overrides);
  };
  const std::vector<CaseResult> cases = run_cases({target}, run).cases;
  const Decision decision =
      decide(target.report, tally(target.report.id, own_implementations(), cases), overrides);
  whole.worsen(decision.judgement.verdict, decision.judgement.reason);
  if (decision.judgement.verdict > Verdict::degraded) return std::nullopt;
  SoakPlan plan{request.duration_seconds.value_or(kUsualDurationSeconds),
                decision.choices.at(0).impl.value_or(""), decision.choices.at(1).impl.value_or("")};
  if (request.inject) {
    const PlantedFault& fault = find_fault(*request.inject);
    std::string& path = fault.op == "hybrid" ? plan.hybrid : plan.handshake;
    if (!contains(fault.victims, path)) path = fault.victims.front();
  }
  return plan;
}

SoakedDevice soak_device(const Target& target, const SoakPlan& plan, const Request& request,
                         Judgement& whole) {
  RunOptions run = run_options(request);
  run.fault = request.inject;
  SoakedDevice soaked{target.report, plan, soak(target, plan, run), request.allow_busy && !target.emulated()};
  request.progress(0, 0, "");  // A soak that stops early has not ended its stage.
  if (const auto& cause = soaked.result.stopped_by) {
    whole.worsen(cause->failed() ? Verdict::unsafe : Verdict::unverified,
                 fmt::format("{} in {} after {}: {}", name_of(cause->status), cause->id,
                             count_of(soaked.result.rebuilds, "rebuild"), cause->detail));
  }
  for (const Growth& growth : soaked.result.growth) {
    if (growth.grew && soaked.judges(growth))
      whole.worsen(Verdict::unsafe,
                   fmt::format("{} grew on {}: {}", growth.name, target.report.id, describe_growth(growth)));
  }
  return soaked;
}

}  // namespace

std::string describe_growth(const Growth& growth) {
  const auto amount = [&](int64_t value) {
    return growth.name.ends_with("_bytes") ? fmt::format("{:.2f} MiB", static_cast<double>(value) / (1 << 20))
                                           : std::to_string(value);
  };
  return amount(growth.first) + " -> " + amount(growth.last);
}

SoakReport perform_soak(const Request& request) {
  current_overrides();  // A bad one is an error before any work.
  if (request.inject && !contains(std::array{"handshake", "hybrid"}, find_fault(*request.inject).op)) {
    throw UsageError(
        fmt::format("--inject {}: soak takes only the faults of handshake and hybrid", *request.inject));
  }
  Setup setup = set_up(request);
  SoakReport report{.backend = setup.backend};
  for_usable_targets(setup, report.judgement, [&](const Target& target) {
    if (const auto plan = plan_soak(target, request, report.judgement))
      report.devices.push_back(soak_device(target, *plan, request, report.judgement));
  });
  return report;
}

}  // namespace fmoe
