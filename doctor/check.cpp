#include "doctor/check.hpp"

#include <future>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "doctor/diagnose.hpp"
#include "doctor/named_cases.hpp"
#include "doctor/omissions.hpp"
#include "doctor/served_check.hpp"
#include "doctor/user_engines.hpp"
#include "doctor/watched.hpp"
#include "harness/harness.hpp"
#include "harness/schedule.hpp"
#include "harness/warm_processes.hpp"
#include "probes/rules/rules.hpp"
#include "selection/outcomes.hpp"
#include "selection/select.hpp"
#include "suites/catalog.hpp"
#include "suites/faults.hpp"

namespace fmoe {
namespace {

void append(std::vector<Finding>& findings, const std::vector<Finding>& more) {
  findings.insert(findings.end(), more.begin(), more.end());
}

// A mistyped pattern beside a good one would otherwise pass in silence.
void require_filters_match(const std::vector<Target>& targets, RunOptions run) {
  if (std::ranges::none_of(targets, &Target::usable)) return;
  const auto require_cases = [&](const std::string& what) {
    if (plan_run(targets, run).empty()) {
      throw UsageError(fmt::format("{} no case at the {} level (see: list cases)", what, name_of(run.level)));
    }
  };
  const std::vector<std::string> only = std::exchange(run.only, {});
  const std::vector<std::string> skip = std::exchange(run.skip, {});
  for (const auto& [option, patterns] : {std::pair("--only", &only), std::pair("--skip", &skip)}) {
    for (const std::string& pattern : *patterns) {
      run.only = {pattern};
      require_cases(fmt::format("{} '{}' matches", option, pattern));
    }
  }
  run.only = only;
  run.skip = skip;
  if (!skip.empty()) require_cases("the filters leave");
  for (const Plugin& plugin : run.plugins) {
    if (plan_jobs(plugin.implementations, run, targets.front().emulated()).empty()) {
      throw UsageError(fmt::format("the filters leave no case for the plug-in {}", plugin.path));
    }
  }
}

// Moves the cases and findings into the report, and returns the rest.
RunResults run_suites(const Request& request, const RunOptions& run, const Setup& setup, Report& report) {
  RunResults results = run_cases(setup.targets, run, setup.warm);
  append(report.findings, results.findings);
  report.cases = std::move(results.cases);
  report.liberties = results.liberties;
  for (CaseResult& result : report.cases) {
    if (result.failed()) result.reproduce = reproduce_command(request, run, result);
  }
  for (const Target& target : setup.targets) {
    DeviceReport& device = report.devices.emplace_back(target.report);
    device.wedged = device.wedged || contains(results.wedged_devices, device.id);
  }
  return results;
}

}  // namespace

RunOptions check_run_options(const Request& request, const Setup& setup) {
  RunOptions run = run_options(request);
  run.cases = request.cases;
  run.fault = request.inject;
  run.stop_at_first_failure = request.fail_fast;
  run.guard_bands = !request.no_guard_bands;
  run.python = setup.host.python.executable;
  const bool emulated = !setup.targets.empty() && setup.targets.front().emulated();
  const Inspection how{run.python, setup.targets.empty() ? "" : setup.targets.front().request.cache_directory,
                       emulated, run.timeout_seconds};
  FoundEngines found = find_engines(request, setup.host.python, how);
  run.engines = std::move(found.to_run);
  run.left_out = std::move(found.left_out);
  if (run.fault && find_fault(*run.fault).cpu_only && !emulated) {
    throw UsageError(fmt::format("--inject {} could hang a GPU; it needs --backend cpu", *run.fault));
  }
  for (const std::string& path : request.plugins) {
    const Plugin plugin = inspect_plugin(path, how);
    for (const Plugin& other : run.plugins) {
      if (other.implementations[0].name == plugin.implementations[0].name) {
        throw UsageError(
            fmt::format("plug-ins {} and {} would share a name; rename one", other.path, plugin.path));
      }
    }
    run.plugins.push_back(plugin);
  }
  return run;
}

std::string reproduce_command(const Request& request, const RunOptions& run, const CaseResult& failure) {
  const std::vector<std::string> device = split(failure.device, ':');
  std::vector<std::string> words = {request.program, "--backend", device[0]};
  const auto add = [&](const char* option, const std::string& value) {
    words.insert(words.end(), {option, value});
  };
  if (device[0] != "cpu") add("--device", device[1]);
  if (run.level != Level::standard) add("--level", name_of(run.level));
  if (run.seed != 0) add("--seed", std::to_string(run.seed));
  if (request.timeout) add("--timeout", fmt::to_string(*request.timeout));
  if (run.model) add("--model", request.model_as_given);
  if (run.fault) add("--inject", *run.fault);
  if (request.allow_busy) words.emplace_back("--allow-busy");
  for (const std::string& engine : run.engines) {
    if (!failure.impl.starts_with(engine + ".")) continue;
    add("--python", run.python);
    if (const Json& source = engine_named(engine).source; source.contains("file"))
      add("--adapter", source["file"]);
  }
  for (const Plugin& plugin : run.plugins) {
    if (plugin.implementations[0].name != failure.impl) continue;
    if (plugin.is_python) add("--python", run.python);
    add("--plugin", plugin.path);
  }
  // Such a failure may need the calls that came before it.
  const bool needs_history = failure.intermittent || failure.status != Status::fail;
  if (contains(run.cases, failure.id)) {
    for (const std::string& id : run.cases) {
      if (id == failure.id || (needs_history && parse_case_id(id).impl == failure.impl)) add("--case", id);
    }
  } else if (needs_history) {
    const bool is_plugin = failure.impl.starts_with("plugin.");
    if (run.only.empty())
      add("--only", (is_plugin ? "*" : failure.op) + "/" + glob_escape(failure.impl) + "/*");
    for (const std::string& pattern : run.only) add("--only", pattern);
    for (const std::string& pattern : run.skip) add("--skip", pattern);
    words.emplace_back("--fail-fast");
  } else {
    add("--only", glob_escape(failure.id));
  }
  for (std::string& word : words) word = shell_quote(word);
  return join(words, " ");
}

void prepare_targets(Setup& setup, Report& report) {
  std::vector<Target>& targets = setup.targets;
  std::vector<std::vector<Finding>> findings(targets.size());
  parallel_for(targets.size(), targets.size(), [&](size_t i) {
    if (targets[i].usable()) findings[i] = prepare_target(targets[i], setup.warm);
  });
  for (const std::vector<Finding>& more : findings) append(report.findings, more);
}

Report empty_report(const Request& request, const Setup& setup) {
  Report report{.backend = setup.backend,
                .created = utc_now(),
                .level = request.level,
                .seed = request.seed,
                .partial = request.is_partial(),
                .facts = facts_of(setup.host),
                .findings = setup.findings};
  if (request.inject) report.injected = {*request.inject};
  if (!setup.discovery.api_version.empty())
    report.facts[setup.backend]["api_version"] = setup.discovery.api_version;
  if (setup.backend == "hip" && setup.host.hip.rocm_version.empty())
    report.facts["hip"]["rocm_version"] = rocm_version_of_hip(setup.discovery.api_version);
  return report;
}

void weigh_standing_failures(const Setup& setup, const Overrides& overrides, const Recorder& recorder,
                             RunOptions& run) {
  for (const Target& target : setup.targets)
    add_standing_failures(target.report.id, recorder.earlier_outcomes(target.report.uuid),
                          run.earlier_failures);
  run.choose_handshake = [&](const std::string& device, std::vector<CaseResult> cases) {
    for (const Target& target : setup.targets) {
      if (target.report.id == device)
        add_standing_failures(device, recorder.earlier_outcomes(target.report.uuid), cases);
    }
    return handshake_for(tally(device, own_implementations(), cases), overrides);
  };
}

Report perform_check(const Request& request) {
  if (request.serve) return perform_served_check(request, *request.serve);
  const Clock::time_point start = Clock::now();
  const Overrides overrides = current_overrides();
  const std::vector<Json> rules = load_rules(request.rules);
  WarmProcesses warm;
  Setup setup = set_up(request, &warm);
  RunOptions run = check_run_options(request, setup);
  require_named_cases_planned(setup.targets, run);
  require_filters_match(setup.targets, run);

  const Variables fingerprint = current_fingerprint(setup.host);
  Report report = empty_report(request, setup);
  // A change in one of them can explain a diff.
  for (const auto& [name, value] : fingerprint) {
    if (name.starts_with('$')) report.facts["variables"][name.substr(1)] = value;
  }

  Recorder recorder(request, setup, fingerprint);
  weigh_standing_failures(setup, overrides, recorder, run);
  prepare_targets(setup, report);
  const bool has_room = std::ranges::none_of(setup.targets, &Target::exclusive);
  std::future<Json> facts =
      std::async(has_room ? std::launch::async | std::launch::deferred : std::launch::deferred,
                 [&] { return examine_host(request, setup); });
  const RunResults results = run_suites(request, run, setup, report);
  diagnose_host(request, setup, facts.get(), rules, report);
  const Evidence evidence{.implementations = results.implementations,
                          .unrun = results.unrun,
                          .omissions = host_omissions(request, setup, report.cases),
                          .model = run.model,
                          .named_cases = run.cases,
                          .overrides = overrides,
                          .stopped_at_failures = request.fail_fast};
  recorder.finish(report, evidence, watched_for(setup.host, results.footprint));
  report.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  return report;
}

}  // namespace fmoe
