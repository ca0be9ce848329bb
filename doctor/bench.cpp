#include "doctor/bench.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/check.hpp"
#include "doctor/setup.hpp"
#include "harness/bench.hpp"
#include "harness/plan.hpp"
#include "selection/advice.hpp"
#include "selection/outcomes.hpp"
#include "selection/saved.hpp"
#include "spec/engine.hpp"
#include "suites/binding.hpp"

namespace fmoe {
namespace {

void require_benchmarks_match(const std::vector<Benchmark>& benchmarks, const Request& request) {
  std::vector<std::string> ids;
  for (const Implementation& implementation : builtin_implementations()) {
    for (const Benchmark& benchmark : benchmarks) {
      if (benchmark.test.op == implementation.op) ids.push_back(benchmark.id(implementation.name));
    }
  }
  for (const auto& [option, patterns] :
       {std::pair("--only", &request.only), std::pair("--skip", &request.skip)}) {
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

class Bench {
 public:
  explicit Bench(const Request& request) : m_request(request), m_setup(set_up(request)) {}

  BenchReport run() {
    const bool emulated = !m_setup.targets.empty() && m_setup.targets.front().emulated();
    const std::vector<Benchmark> benchmarks = all_benchmarks(m_request.model, emulated);
    require_benchmarks_match(benchmarks, m_request);
    check_if_needed();
    BenchReport report{.model = m_request.model ? m_request.model->name : ""};
    for_usable_targets(m_setup, m_whole, [&](const Target& target) {
      try {
        report.devices.push_back(time(target, benchmarks));
      } catch (const Refusal& refusal) {
        m_whole.worsen(Verdict::unverified,
                       fmt::format("{} was not timed: {}", target.report.id, refusal.what()));
      }
    });
    if (!m_request.is_partial()) save(report.devices);
    report.checked = saved().report;
    m_whole.worsen(report.checked.verdict, report.checked.reason);
    report.checked.verdict = m_whole.verdict;
    report.checked.reason = m_whole.reason;
    return report;
  }

 private:
  Saved saved() const {
    return load_saved(m_choice, {m_request.devices, m_request.model, builtin_implementations()});
  }

  std::string reproduce_command() const {
    return fmt::format("fmoe-doctor bench --backend {} --python {}{}", m_choice.backend,
                       m_choice.interpreter.empty() ? "none" : shell_quote(m_choice.interpreter),
                       m_request.model ? " --model " + shell_quote(m_request.model_as_given) : "");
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
      if (m_request.model && !contains(known->device.coverage.models, m_request.model->name))
        return "the record does not cover " + m_request.model->name;
    }
    return std::nullopt;
  }

  void check_if_needed() {
    m_record = saved().record;
    const std::optional<std::string> why = why_check_first();
    if (!why) return;
    m_request.notify(*why + ", so checking first");
    Request check = m_request;
    check.only = check.skip = {};
    perform_check(check);
    m_record = saved().record;
  }

  DeviceTimings time(const Target& target, const std::vector<Benchmark>& benchmarks) {
    const DeviceRecord* known = record_of(target);
    if (known == nullptr) throw Refusal(Status::skip, "its check left no record");
    RunOptions run = run_options(m_request);
    run.python = m_setup.host.python.executable;
    std::vector<Implementation> passed;
    // A path that failed only while it was timed gets its chance to clear that.
    const std::vector<Outcome> checked = without_benchmark_failures(known->outcomes);
    for (const Outcome& outcome : checked) {
      const Implementation& one = outcome.implementation;
      if (!has_passed(outcome, checked) || (one.role != Role::own && one.role != Role::entry)) continue;
      // A user's engine is in the record, but has not been loaded.
      if (!one.engine.empty() && std::ranges::count(builtin_engines(), one.engine, &Engine::name) == 0)
        continue;
      passed.push_back(one);
      if (!one.engine.empty()) add_once(run.engines, one.engine);
    }
    DeviceTimings result = run_benchmarks(target, benchmarks, passed,
                                          handshake_for(checked, current_overrides()).value_or(""), run);
    m_request.progress(0, 0, "");  // Benchmarks that were not timed leave the stage open.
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
    if (m_request.model && m_request.model->layers > 0)
      result.advice = advise(*m_request.model, result.limits, as_forced(result.timings));
    return result;
  }

  void save(const std::vector<DeviceTimings>& devices) const {
    if (devices.empty() || !m_record) return;
    const auto add = [&](Record& record) {
      for (const DeviceTimings& one : devices)
        add_timings(one.timings, reproduce_command(), record.devices[one.device.uuid].outcomes);
    };
    // A check of another stack may have come since.
    m_choice.store.update(m_choice.backend, m_choice.interpreter, add,
                          [&](const Record& record) { return record.id == m_record->id; });
  }

  const Request& m_request;
  Setup m_setup;
  RecordChoice m_choice{m_setup.backend,
                        m_setup.host.python.executable.empty() ? "none" : m_setup.host.python.executable,
                        nullptr};
  std::optional<Record> m_record;
  Judgement m_whole;
};

}  // namespace

BenchReport perform_bench(const Request& request) {
  current_overrides();  // A bad one is an error before any work.
  if (request.model && !request.model->beyond_our_kernels.empty()) {
    throw UsageError(fmt::format("--model {}: {}, which our own kernels cannot run", request.model_as_given,
                                 request.model->beyond_our_kernels));
  }
  if (request.model && request.model->layers == 0)
    request.notify("the model's config has no num_hidden_layers, so there will be no advice");
  return Bench(request).run();
}

}  // namespace fmoe
