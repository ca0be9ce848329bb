#include "doctor/hunt.hpp"

#include <mutex>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/check.hpp"
#include "doctor/hunt_finds.hpp"
#include "doctor/hunt_record.hpp"
#include "doctor/omissions.hpp"
#include "doctor/served_check.hpp"
#include "doctor/served_record.hpp"
#include "doctor/watched.hpp"
#include "harness/hunt.hpp"
#include "selection/outcomes.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// A mistyped pattern beside a good one would otherwise pass in silence.
void require_something_to_hunt(const std::vector<Target>& targets, const RunOptions& options) {
  const auto target = std::ranges::find_if(targets, &Target::usable);
  if (target == targets.end() || (options.only.empty() && options.skip.empty())) return;
  RunOptions run = options;
  run.skip.clear();
  for (const auto& [option, patterns] :
       {std::pair("--only", &options.only), std::pair("--skip", &options.skip)}) {
    for (const std::string& pattern : *patterns) {
      run.only = {pattern};
      if (hunted_implementations(*target, run).empty())
        throw UsageError(
            fmt::format("{} '{}' matches no case that a hunt draws, or too few", option, pattern));
    }
  }
  const std::vector<Implementation> left = hunted_implementations(*target, options);
  if (left.empty()) throw UsageError("the filters leave no case that a hunt draws");
  for (const Plugin& plugin : options.plugins) {
    if (std::ranges::count(left, plugin.implementations.front().name, &Implementation::name) == 0)
      throw UsageError(fmt::format("the filters leave no case for the plug-in {}", plugin.path));
  }
}

// What of the record bears on this hunt's verdict: the standing failures that the filters leave.
Record standing_part_of(Record record, const RunOptions& run) {
  const auto is_filtered = [&](const CaseResult& failure) { return !passes_filters(failure.id, run); };
  for (auto& [uuid, known] : record.devices) {
    std::erase_if(known.at_other_seeds, is_filtered);
    for (Outcome& outcome : known.outcomes) std::erase_if(outcome.failures, is_filtered);
    // A back end that a finished check passed is still a way round.
    std::erase_if(known.served, [&, complete = known.complete](const Served& result) {
      return !complete || result.status != ServedStatus::pass;
    });
    known.findings.clear();
    known.device.coverage = {};
  }
  return record;
}

void narrow_to_the_hunt(const Request& request, Report& report) {
  report.partial = true;
  std::erase_if(report.not_checked,
                [](const NotChecked& omission) { return omission.kind == Omission::models; });
  report.not_checked.push_back({"the listed cases", "a hunt draws its own; fmoe-doctor check runs those"});
  if (!request.serve)
    report.not_checked.push_back({"the installation's rules", "fmoe-doctor probe applies them"});
  for (DeviceReport& device : report.devices) device.coverage = {.ranges = device.coverage.ranges};
  if (!request.hunt || !request.hunt->is_interrupted()) return;
  Judgement whole{report.verdict, report.reason, report.also_unverified};
  whole.worsen(Verdict::unverified, "the hunt was interrupted");
  whole.give_to(report);
}

Repeater kernel_repeater(const Request& request, const RunOptions& hunted,
                         const std::vector<Target>& targets) {
  const auto naming = [&hunted](const std::vector<std::string>& ids) {
    RunOptions run = hunted;
    run.hunt.reset();
    run.progress = nullptr;
    run.only = run.skip = {};
    run.cases = ids;
    return run;
  };
  const auto command = [=, &request](const CaseResult& failure, const std::vector<std::string>& ids) {
    return reproduce_command(request, naming(ids), failure);
  };
  const auto run = [=, &targets](const CaseResult& failure, const std::vector<std::string>& ids) {
    const auto target =
        std::ranges::find(targets, failure.device, [](const Target& one) { return one.report.id; });
    const RunOptions options = naming(ids);
    return run_cases({*target}, options).cases;
  };
  return {command, run};
}

Report hunt_kernels(const Request& request, const HuntBudget& budget) {
  if (request.model) throw UsageError("hunt takes --model only with --engine, or a serve command after --");
  const Overrides overrides = current_overrides();
  Setup setup = set_up(request);
  RunOptions run = check_run_options(request, setup);
  require_something_to_hunt(setup.targets, run);
  Report report = empty_report(request, setup);
  Recorder recorder(request, setup, current_fingerprint(setup.host));
  weigh_standing_failures(setup, overrides, recorder, run);
  prepare_targets(setup, report);

  RunResults results = run_hunt(setup.targets, run, budget);
  std::ranges::copy(results.findings, std::back_inserter(report.findings));
  report.liberties = results.liberties;
  for (const Target& target : setup.targets) {
    DeviceReport& device = report.devices.emplace_back(target.report);
    device.wedged = device.wedged || contains(results.wedged_devices, device.id);
    for (const auto& [id, key] : results.given_up) {
      if (id == device.id) device.cut_short = "the hunt gave up on " + key + " after its failures";
    }
  }
  Repeater repeater = kernel_repeater(request, run, setup.targets);
  if (!results.wedged_devices.empty()) repeater.run = nullptr;
  report.hunt = {gather_finds(results.cases, repeater, request), results.unlisted_passes};
  report.cases = results.cases;

  const Evidence evidence{.implementations = results.implementations,
                          .unrun = results.unrun,
                          .omissions = host_omissions(request, setup, report.cases),
                          .overrides = overrides,
                          .stopped_at_failures = request.fail_fast};
  const Conclusion conclusion = conclude(report, evidence, standing_part_of(recorder.earlier(), run));
  record_hunt(results.cases, conclusion, watched_for(setup.host, results.footprint), recorder, report);
  return report;
}

Repeater layer_repeater(const Request& request, const ServeCommand& command, const LayerResults& hunted) {
  const auto served_as = [&hunted](const CaseResult& failure) {
    return *std::ranges::find(hunted.served, failure.impl, &Served::impl);
  };
  const auto words = [=, &request, &command, &hunted](const CaseResult& failure,
                                                      const std::vector<std::string>& ids) {
    RunOptions run = hunted.options;
    run.cases = ids;
    return repeat_layer_command(request, command, run, failure, served_as(failure));
  };
  const auto run = [=, &request, &command](const CaseResult& failure, const std::vector<std::string>& ids) {
    Request again = request;
    again.hunt.reset();
    again.only = again.skip = {};
    again.cases = ids;
    again.devices = {std::stoi(failure.device.substr(failure.device.find(':') + 1))};
    ServeCommand one = command;
    one.tries_every_backend = false;
    if (const Served served = served_as(failure); !served.is_default) one.backend = served.backend;
    return perform_served_check(again, one).cases;
  };
  return {words, run};
}

Report hunt_layer(const Request& request, const ServeCommand& command) {
  const Setup setup = set_up_for_layer(request, command);
  Report report = empty_report(request, setup);
  Recorder recorder(request, setup, current_fingerprint(setup.host));
  const LayerResults hunted = run_layer_cases(request, command, setup, recorder, report);
  int64_t unlisted = -std::ranges::count(report.cases, Status::pass, &CaseResult::status);
  for (const Served& result : hunted.served) unlisted += result.passed;
  Repeater repeater = layer_repeater(request, command, hunted);
  if (std::ranges::any_of(report.devices, &DeviceReport::wedged)) repeater.run = nullptr;
  report.hunt = {gather_finds(report.cases, repeater, request),
                 static_cast<size_t>(std::max<int64_t>(unlisted, 0))};
  const std::vector<CaseResult> results = report.cases;
  Record earlier = standing_part_of(recorder.earlier(), hunted.options);
  const bool has_find = std::ranges::any_of(results, &CaseResult::failed);
  // No other back end has met the cases that were found.
  for (auto& [uuid, known] : earlier.devices) {
    if (has_find) known.served.clear();
  }
  const Conclusion conclusion = conclude_served(report, command, hunted.served, earlier, hunted.unchecked);
  if (has_find && report.verdict == Verdict::unsafe && !command.tries_every_backend)
    report.reason += "; check with the same command tries the other back ends on these cases";
  record_hunt(results, conclusion, watched_for_layer(hunted.footprint), recorder, report);
  return report;
}

}  // namespace

Report perform_hunt(const Request& given) {
  const Clock::time_point start = Clock::now();
  Request request = given;
  std::mutex one_at_a_time;
  request.progress = [&](size_t done, size_t total, const std::string& what) {
    const std::lock_guard lock(one_at_a_time);
    given.progress(done, total, what);
  };
  if (!request.hunt) request.hunt = HuntBudget{.seconds = kUsualDurationSeconds};
  Report report = request.serve ? hunt_layer(request, *request.serve) : hunt_kernels(request, *request.hunt);
  narrow_to_the_hunt(request, report);
  report.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  return report;
}

}  // namespace fmoe
