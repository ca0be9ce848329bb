#include "suites/harness/soak.hpp"

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/setup.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "reports/terminal.hpp"
#include "selection/outcomes.hpp"
#include "selection/select.hpp"
#include "suites/catalog.hpp"
#include "suites/faults.hpp"
#include "suites/harness/harness.hpp"

namespace fmoe {
namespace {

// The paths that a quick check selects. A planted fault is left out of that, and then its victim is soaked.
std::optional<SoakPlan> plan_soak(const Target& target, const Options& options, Judgement& whole) {
  const Overrides overrides = current_overrides();
  RunOptions run = run_options(options);
  run.level = Level::quick;
  run.only = {"handshake/*", "hybrid/*"};
  run.choose_handshake = [&](const std::string& device, const std::vector<CaseResult>& cases) {
    return handshake_for(tally(device, own_implementations(), cases), overrides);
  };
  const std::vector<CaseResult> cases = run_tracks(plan_run({target}, run), run).cases;
  const Decision decision =
      decide(target.report, tally(target.report.id, own_implementations(), cases), overrides);
  whole.worsen(decision.judgement.verdict, decision.judgement.reason);
  if (decision.judgement.verdict > Verdict::degraded) return std::nullopt;
  SoakPlan plan{options.soak_seconds, decision.choices.at(0).impl.value_or(""),
                decision.choices.at(1).impl.value_or("")};
  if (options.inject) {
    const PlantedFault& fault = find_fault(*options.inject);
    std::string& path = fault.op == "hybrid" ? plan.hybrid : plan.handshake;
    if (!contains(fault.victims, path)) path = fault.victims.front();
  }
  return plan;
}

std::string amount(const Growth& growth, int64_t value) {
  return growth.name.ends_with("_bytes") ? fmt::format("{:.2f} MiB", static_cast<double>(value) / (1 << 20))
                                         : std::to_string(value);
}

Json soak_device(const Target& target, const SoakPlan& plan, const Options& options, Judgement& whole,
                 std::string& text) {
  RunOptions run = run_options(options);
  run.fault = options.inject;
  Progress progress;
  run.progress = [&](size_t done, size_t total, const std::string& what) {
    progress.show(done, total, what);
  };
  const SoakResult result = soak(target, plan, run);
  const DeviceReport& device = target.report;
  text += fmt::format(
      "\n{}  {} ({}), handshake {}, hybrid {}\n  {} rebuilds, {} judged calls and {} handshakes in {:.0f} "
      "s\n",
      device.id, one_line(device.name), device.evidence, plan.handshake, plan.hybrid, result.rebuilds,
      result.calls, result.handshakes, result.seconds);
  Json json = {
      {"device", device.id},         {"name", device.name},
      {"evidence", device.evidence}, {"handshake", plan.handshake},
      {"hybrid", plan.hybrid},       {"rebuilds", result.rebuilds},
      {"calls", result.calls},       {"handshakes", result.handshakes},
      {"seconds", result.seconds},   {"stopped_by", result.stopped_by ? Json(*result.stopped_by) : Json()},
      {"growth", Json::object()}};
  if (const auto& cause = result.stopped_by) {
    whole.worsen(cause->failed() ? Verdict::unsafe : Verdict::unverified,
                 fmt::format("{} in {} after {}: {}", name_of(cause->status), cause->id,
                             count_of(result.rebuilds, "rebuild"), cause->detail));
  }
  for (const Growth& growth : result.growth) {
    const std::string change = amount(growth, growth.first) + " -> " + amount(growth, growth.last);
    // The device's figure counts every process.
    const bool judged = growth.name != "device_bytes" || !options.allow_busy || target.emulated();
    if (growth.grew && judged)
      whole.worsen(Verdict::unsafe, fmt::format("{} grew on {}: {}", growth.name, device.id, change));
    text += fmt::format("  {:<13} {}{}{}\n", growth.name, change, growth.grew ? ", growing" : "",
                        judged ? "" : " (shared, so not judged)");
    json["growth"][growth.name] = {{"first", growth.first}, {"last", growth.last}, {"grew", growth.grew}};
  }
  return json;
}

}  // namespace

int soak_command(const Options& options) {
  const Output output(options);
  current_overrides();  // A bad one is an error before any work.
  if (options.inject && !contains(std::array{"handshake", "hybrid"}, find_fault(*options.inject).op)) {
    throw UsageError(
        fmt::format("--inject {}: soak takes only the faults of handshake and hybrid", *options.inject));
  }
  Setup setup = set_up(options);
  Judgement whole;
  std::string text = options.inject ? "fault   " + *options.inject + " (injected)\n" : "";
  Json devices = Json::array();
  for_usable_targets(setup, whole, [&](const Target& target) {
    if (const auto plan = plan_soak(target, options, whole))
      devices.push_back(soak_device(target, *plan, options, whole, text));
  });
  const Json json = {{"schema_version", kSchemaVersion},
                     {"verdict", whole.verdict},
                     {"reason", whole.reason},
                     {"backend", setup.backend},
                     {"seed", options.seed},
                     {"injected", options.inject ? Json::array({*options.inject}) : Json::array()},
                     {"devices", devices}};
  output.both(
      fmt::format("{}  soak: {}\n{}", paint(name_of(whole.verdict), whole.verdict, output.colour()),
                  whole.reason.empty() ? "no wrong answer, and no growth" : one_line(whole.reason), text),
      dump_json(json, 2) + "\n");
  return exit_code(whole.verdict, false);
}

}  // namespace fmoe
