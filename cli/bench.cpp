#include "suites/harness/bench.hpp"

#include <iostream>

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/setup.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "reports/timings.hpp"
#include "selection/advice.hpp"
#include "selection/outcomes.hpp"
#include "selection/saved.hpp"
#include "suites/binding.hpp"
#include "suites/harness/plan.hpp"

namespace fmoe {
namespace {

void require_benchmarks_match(const std::vector<Benchmark>& benchmarks, const Options& options) {
  std::vector<std::string> ids;
  for (const Implementation& implementation : builtin_implementations()) {
    for (const Benchmark& benchmark : benchmarks) {
      if (benchmark.test.op == implementation.op) ids.push_back(benchmark.id(implementation.name));
    }
  }
  for (const auto& [option, patterns] :
       {std::pair("--only", &options.only), std::pair("--skip", &options.skip)}) {
    for (const std::string& pattern : *patterns) {
      if (std::ranges::none_of(ids, [&](const std::string& id) { return glob_match(pattern, id); }))
        throw UsageError(fmt::format("{} '{}' matches no benchmark of this back end; one is {}", option,
                                     pattern, ids.at(0)));
    }
  }
}

// Where one of our paths is forced, our others will not run.
std::vector<Timing> as_forced(std::vector<Timing> timings) {
  const Overrides overrides = current_overrides();
  std::erase_if(timings, [&](const Timing& timing) {
    const auto forced = overrides.own.find(timing.op);
    return timing.engine.empty() && forced != overrides.own.end() && forced->second != timing.impl;
  });
  return timings;
}

class BenchCommand {
 public:
  explicit BenchCommand(const Options& options) : m_options(options), m_setup(set_up(options)) {}

  BenchReport run() {
    const bool emulated = !m_setup.targets.empty() && m_setup.targets.front().emulated();
    const std::vector<Benchmark> benchmarks = all_benchmarks(m_options.model, emulated);
    require_benchmarks_match(benchmarks, m_options);
    check_if_needed();
    BenchReport report{.model = m_options.model ? m_options.model->name : ""};
    for_usable_targets(m_setup, m_whole, [&](const Target& target) {
      try {
        report.devices.push_back(time(target, benchmarks));
      } catch (const Refusal& refusal) {
        m_whole.worsen(Verdict::unverified,
                       fmt::format("{} was not timed: {}", target.report.id, refusal.what()));
      }
    });
    if (!m_options.is_partial()) save(report.devices);
    report.checked = saved().report;
    m_whole.worsen(report.checked.verdict, report.checked.reason);
    report.checked.verdict = m_whole.verdict;
    report.checked.reason = m_whole.reason;
    return report;
  }

 private:
  Saved saved() const {
    return load_saved(m_choice, {m_options.devices, m_options.model, builtin_implementations()});
  }

  std::string reproduce_command() const {
    return fmt::format("fmoe-doctor bench --backend {} --python {}{}", m_choice.backend,
                       m_choice.interpreter.empty() ? "none" : shell_quote(m_choice.interpreter),
                       m_options.model ? " --model " + shell_quote(m_options.model_as_given) : "");
  }

  const DeviceRecord* record_of(const Target& target) const {
    if (!m_record || !m_record->devices.contains(target.report.uuid)) return nullptr;
    const DeviceRecord& known = m_record->devices.at(target.report.uuid);
    return known.complete ? &known : nullptr;
  }

  std::optional<std::string> why_check_first() const {
    for (const Target& target : m_setup.targets) {
      if (!target.usable()) continue;
      const DeviceRecord* known = record_of(target);
      if (known == nullptr) return "there is no valid record";
      if (m_options.model && !contains(known->device.coverage.models, m_options.model->name))
        return "the record does not cover " + m_options.model->name;
    }
    return std::nullopt;
  }

  void check_if_needed() {
    m_record = saved().record;
    const std::optional<std::string> why = why_check_first();
    if (!why) return;
    std::cerr << "fmoe-doctor: " << one_line(*why) << ", so checking first\n";
    Options check = m_options;
    check.only = check.skip = {};
    perform_check(check);
    m_record = saved().record;
  }

  DeviceTimings time(const Target& target, const std::vector<Benchmark>& benchmarks) {
    const DeviceRecord* known = record_of(target);
    if (known == nullptr) throw Refusal(Status::skip, "its check left no record");
    RunOptions run = run_options(m_options);
    run.python = m_setup.host.python.executable;
    std::vector<Implementation> passed;
    // A path that failed only while it was timed gets its chance to clear that.
    const std::vector<Outcome> checked = without_benchmark_failures(known->outcomes);
    for (const Outcome& outcome : checked) {
      const Implementation& one = outcome.implementation;
      if (!has_passed(outcome, checked) || (one.role != Role::own && one.role != Role::entry)) continue;
      passed.push_back(one);
      if (!one.engine.empty()) add_once(run.engines, one.engine);
    }
    Progress progress;
    run.progress = [&](size_t done, size_t total, const std::string& id) { progress.show(done, total, id); };
    DeviceTimings result = run_benchmarks(target, benchmarks, passed,
                                          handshake_for(checked, current_overrides()).value_or(""), run);
    if (std::ranges::none_of(result.timings, &Timing::microseconds))
      m_whole.worsen(Verdict::unverified,
                     fmt::format("nothing was timed on {}: {}", target.report.id,
                                 result.timings.empty()
                                     ? "no path both matches the filters and has passed its check here"
                                     : result.timings.front().not_timed));
    for (const Timing& timing : result.timings) {
      if (!timing.failed) continue;
      m_whole.worsen(Verdict::unsafe, fmt::format("{}/{} failed while it was timed: {}", timing.op,
                                                  timing.impl, timing.not_timed));
    }
    if (m_options.model && m_options.model->layers > 0)
      result.advice = advise(*m_options.model, result.limits, as_forced(result.timings));
    return result;
  }

  void save(const std::vector<DeviceTimings>& devices) const {
    if (devices.empty()) return;
    m_choice.store.update(m_choice.backend, m_choice.interpreter, [&](Record& record) {
      // Another check may have replaced it meanwhile.
      if (!m_record || record.fingerprint != m_record->fingerprint) return;
      for (const DeviceTimings& one : devices)
        add_timings(one.timings, reproduce_command(), record.devices[one.device.uuid].outcomes);
    });
  }

  const Options& m_options;
  Setup m_setup;
  RecordChoice m_choice{m_setup.backend,
                        m_setup.host.python.executable.empty() ? "none" : m_setup.host.python.executable,
                        nullptr};
  std::optional<Record> m_record;
  Judgement m_whole;
};

}  // namespace

int bench_command(const Options& options) {
  const Output output(options);
  current_overrides();  // A bad one is an error before any work.
  if (options.model && !options.model->other_format.empty()) {
    throw UsageError(fmt::format("--model {}: its experts are stored as {}, which this release cannot time",
                                 options.model_as_given, options.model->other_format));
  }
  if (options.model && options.model->layers == 0)
    std::cerr << "fmoe-doctor: the model's config has no num_hidden_layers, so there will be no advice\n";
  const BenchReport report = BenchCommand(options).run();
  output.document(timings_document(report), timings_json(report));
  return exit_code(report.checked.verdict, false);
}

}  // namespace fmoe
