#include "doctor/coverage.hpp"

#include <set>

#include <fmt/format.h>

#include "core/text.hpp"
#include "harness/plan.hpp"
#include "selection/outcomes.hpp"
#include "selection/select.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// Nobody starts a library such as torch, so it has no models of its own to cover.
bool serves(const std::string& engine) {
  const auto found = std::ranges::find(engines(), engine, &Engine::name);
  return found == engines().end() || found->serves;
}

void widen_ranges(Json& ranges, const Json& shape) {
  if (ranges.is_null()) ranges = Json::object();
  for (const char* parameter :
       {"tokens", "top_k", "experts", "block", "hidden", "intermediate", "rank", "inputs", "outputs"}) {
    if (!shape.contains(parameter)) continue;
    const int value = shape[parameter];
    const auto [low, high] = ranges.value(parameter, std::pair(value, value));
    ranges[parameter] = {std::min(low, value), std::max(high, value)};
  }
}

// Why a model is not covered.
struct Gap {
  std::string why;
  bool is_only_untried = false;  // Nothing in this check speaks against the model.
};

// What one engine, or our own kernels when `engine` is empty, would run under one selection.
class Provider {
 public:
  Provider(std::string engine, const DeviceRecord& known, const DeviceCases& cases, const Decision& decision)
      : m_engine(std::move(engine)), m_known(known), m_cases(cases) {
    std::ranges::copy_if(decision.choices, std::back_inserter(m_choices),
                         [&](const Choice& choice) { return choice.engine == m_engine; });
    const auto fatal = std::ranges::find(decision.fatal, m_engine, &Choice::engine);
    if (fatal != decision.fatal.end()) m_failure = fatal->op + ": " + fatal->reason;
  }

  std::optional<Gap> gap_for(const std::string& model) const {
    if (!m_failure.empty()) return Gap{m_failure};
    std::set<const Case*> passed;
    std::optional<Gap> gap;
    for_results([&](const Case& test, const CaseResult& result) {
      if (!contains(test.models, model)) return;
      if (result.status == Status::pass) passed.insert(&test);
      // Any other deep case that did not fit takes nothing from what the rest showed.
      const bool needed = test.level != Level::deep || (test.with_its_model && m_cases.is_requested(model));
      if (result.status == Status::skip && needed && !gap)
        gap = {result.id + " did not run: " + result.detail};
    });
    return gap ? gap : missing_pass(model, passed);
  }

  // Whether a model that passed under `earlier` would still run what it passed on.
  bool runs_as_under(const Json& earlier) const {
    const auto before = earlier.get<std::vector<Choice>>();
    return m_failure.empty() && std::ranges::all_of(m_choices, [&](const Choice& now) {
             const auto then = std::ranges::find_if(
                 before, [&](const Choice& other) { return other.op == now.op && other.engine == m_engine; });
             if (now.verdict == Verdict::unsafe)
               return true;  // Were it within the model's reach, it would be fatal.
             if (then == before.end() || now.verdict == Verdict::unverified)
               return now.verdict == Verdict::safe;
             return (now.verdict == Verdict::safe && then->verdict == Verdict::safe) ||
                    std::tie(then->impl, then->variables, then->arguments) ==
                        std::tie(now.impl, now.variables, now.arguments);
           });
  }

  Json ranges() const {
    Json ranges = Json::object();
    for_results([&](const Case& test, const CaseResult& result) {
      if (result.status == Status::pass) widen_ranges(ranges[test.op], test.shape);
    });
    return ranges;
  }

 private:
  bool is_on_cpu() const { return m_known.device.id.starts_with("cpu:"); }

  // A server replays graphs unless the selection has turned them off.
  Mode served_mode(const Choice& choice) const {
    if (!m_engine.empty()) return choice.arguments.empty() && !is_on_cpu() ? Mode::replay : Mode::eager;
    const auto handshake = std::ranges::find(m_choices, "handshake", &Choice::op);
    const bool waits_eagerly = handshake != m_choices.end() && handshake->impl.value_or("eager") == "eager";
    const bool needs_handshake = choice.op == "hybrid" || choice.op.starts_with("cpu_experts_");
    return needs_handshake && waits_eagerly ? Mode::eager : Mode::replay;
  }

  // An engine picks among its entry points by itself, so each of them counts.
  bool is_used(const Implementation& path, const Choice& choice) const {
    if (path.op != choice.op || path.engine != m_engine || !choice.impl) return false;
    if (m_engine.empty()) return path.name == choice.impl;
    return path.role == Role::entry ||
           (path.role == Role::workaround && std::ranges::includes(choice.variables, path.variables));
  }

  template <typename Visit>
  void for_results(Visit visit) const {
    for (const Choice& choice : m_choices) {
      const Mode mode = served_mode(choice);
      for (const Outcome& outcome : m_known.outcomes) {
        if (!is_used(outcome.implementation, choice)) continue;
        for (const auto& [test, result] : m_cases.results_of(outcome.implementation)) {
          if (result->mode == mode) visit(*test, *result);
        }
      }
    }
  }

  bool must_pass(const std::string& op) const {
    if (op.starts_with("experts_")) return !m_engine.empty() || !is_on_cpu();
    // Not every engine aligns in a step of its own, or has CPU experts.
    return op == "router" || m_engine.empty();
  }

  // A model whose layers differ needs a pass for each format, activation and router among them.
  std::optional<Gap> missing_pass(const std::string& model, const std::set<const Case*>& passed) const {
    const auto kind_of = [](const Case& test) {
      Json kind = {test.op};
      for (const char* key : {"activation", "limit", "hidden", "intermediate", "kind", "groups", "top_k"})
        kind.push_back(test.shape.value(key, Json()));
      return kind;
    };
    std::vector<Json> kinds;
    kinds.reserve(passed.size());
    for (const Case* test : passed) kinds.push_back(kind_of(*test));
    bool has_experts = false;
    for (const Case* test : m_cases.cases_of(model)) {
      has_experts = has_experts || test->op.starts_with("experts_");
      if (!must_pass(test->op) || contains(kinds, kind_of(*test))) continue;
      if (passed.empty() || m_engine.empty())
        return Gap{"its cases did not run; check with that --model, and no filter", true};
      return Gap{fmt::format("no {} case at its shape passed", test->op), true};
    }
    return has_experts ? std::nullopt : std::optional(Gap{"there is no case of its experts"});
  }

  std::string m_engine;
  const DeviceRecord& m_known;
  const DeviceCases& m_cases;
  std::vector<Choice> m_choices;
  std::string m_failure;  // One that the model reaches and no selection avoids.
};

class Coverer {
 public:
  Coverer(const DeviceRecord& now, const DeviceCases& cases, const Overrides& overrides,
          const DeviceRecord& before)
      : m_now(now), m_cases(cases), m_overrides(overrides), m_before(before) {
    for (const Outcome& outcome : now.outcomes) {
      const Implementation& path = outcome.implementation;
      if (path.role != Role::plugin && (path.engine.empty() || serves(path.engine)))
        add_once(m_providers, path.engine);
    }
    coverage.ranges = Provider("", now, cases, decide(now.device, now.outcomes, overrides)).ranges();
    for (const Model& model : cases.models()) add(model.name, &model);
    for (const std::string& name : before.device.coverage.models) add(name, nullptr);
    for (const auto& [name, why] : before.device.coverage.gaps) {
      if (!m_seen.contains(name)) coverage.gaps[name] = why;
    }
  }

  Coverage coverage;

 private:
  // `model` is null for one that only an earlier check was given.
  void add(const std::string& name, const Model* model) {
    if (!m_seen.insert(name).second) return;
    const Decision decision = decide(m_now.device, m_now.outcomes, m_overrides, name);
    std::optional<std::string> first_gap;
    if (m_providers.empty()) first_gap = "nothing ran";
    for (const std::string& engine : m_providers) {
      const std::string key = engine.empty() ? kOwnKernels : engine;
      const Provider provider(engine, m_now, m_cases, decision);
      std::optional<Gap> gap = model != nullptr ? provider.gap_for(name) : Gap{"", true};
      if (gap && gap->is_only_untried && was_covered(key, name) && provider.runs_as_under(m_before.selection))
        gap.reset();
      if (model != nullptr && !model->beyond_our_kernels.empty()) gap = {model->beyond_our_kernels};
      EngineCoverage& own = coverage.engines[key];
      if (!gap) own.models.push_back(name);
      if (gap && model != nullptr) own.gaps[name] = gap->why;
      if (gap && !first_gap) first_gap = engine.empty() ? gap->why : engine + ": " + gap->why;
    }
    // As when a library that the engines call has failed.
    if (!first_gap && decision.judgement.verdict == Verdict::unsafe) first_gap = decision.judgement.reason;
    if (!first_gap) coverage.models.push_back(name);
    if (first_gap && model != nullptr) coverage.gaps[name] = *first_gap;
  }

  bool was_covered(const std::string& key, const std::string& model) const {
    const auto& earlier = m_before.device.coverage.engines;
    return earlier.contains(key) && contains(earlier.at(key).models, model);
  }

  const DeviceRecord& m_now;
  const DeviceCases& m_cases;
  const Overrides& m_overrides;
  const DeviceRecord& m_before;
  std::vector<std::string> m_providers;
  std::set<std::string> m_seen;
};

}  // namespace

Coverage coverage_of(const DeviceRecord& now, const DeviceCases& cases, const Overrides& overrides,
                     const DeviceRecord& before) {
  return Coverer(now, cases, overrides, before).coverage;
}

void drop_unearned_models(Report& report) {
  for (DeviceReport& device : report.devices) {
    if (!device.coverage.engines.empty() || device.coverage.models.empty()) continue;
    const DeviceRecord known{.device = device,
                             .outcomes = tally(device.id, known_implementations({}), report.cases)};
    const Coverage earned = coverage_of(known, DeviceCases(device.id, report.cases, std::nullopt), {});
    std::erase_if(device.coverage.models,
                  [&](const std::string& model) { return !contains(earned.models, model); });
  }
}

}  // namespace fmoe
