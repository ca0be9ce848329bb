#include "harness/coverage.hpp"

#include <set>

#include "core/text.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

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

class Coverer {
 public:
  Coverer(const std::string& device, const std::vector<CaseResult>& cases,
          const std::optional<Model>& requested)
      : m_requested(requested) {
    for (const CaseResult& result : cases) {
      if (result.device == device) m_results[result.id] = &result;
    }
  }

  void add_own(const std::string& op, const std::string& impl, Mode mode) {
    for_results(op, impl, mode, [&](const Case& test, const CaseResult& result) {
      if (result.status != Status::pass) return note_gap(test, result);
      widen_ranges(m_coverage.ranges[op], test.shape);
      for (const std::string& model : test.models) m_ops_passed[model].insert(op);
    });
  }

  // What the user will really run is the engine. Its failures are the verdict's business.
  void add_engine(const Choice& choice) {
    for (const Implementation& path :
         std::ranges::find(engines(), choice.engine, &Engine::name)->implementations) {
      if (path.op != choice.op || path.role != Role::entry) continue;
      // A library has no graphs of its own to turn off.
      const bool replays = choice.arguments.empty() && !path.eager_arguments.empty();
      for_results(path.op, path.name, replays ? Mode::replay : Mode::eager,
                  [&](const Case& test, const CaseResult& result) {
                    if (result.status == Status::skip) note_gap(test, result);
                  });
    }
  }

  Coverage finish(bool has_gpu) {
    for (const Model& model : presets_and(m_requested)) {
      std::set<std::string> needed = {"moe_align", "router", "cpu_experts_" + model.format_name()};
      if (has_gpu) needed.insert("experts_" + model.format_name());
      if (std::ranges::includes(m_ops_passed[model.name], needed) && !m_coverage.gaps.contains(model.name))
        m_coverage.models.push_back(model.name);
    }
    return m_coverage;
  }

 private:
  template <typename Visit>
  void for_results(const std::string& op, const std::string& impl, Mode mode, Visit visit) const {
    for (const Case& test : all_cases(m_requested)) {
      const auto found = test.op == op ? m_results.find(test.id(impl, mode)) : m_results.end();
      if (found != m_results.end()) visit(test, *found->second);
    }
  }

  void note_gap(const Case& test, const CaseResult& result) {
    for (const std::string& model : test.models) {
      // Any other deep case that did not fit takes nothing from what the rest showed.
      const bool needed =
          test.level != Level::deep || (test.with_its_model && m_requested && m_requested->name == model);
      if (needed) m_coverage.gaps.emplace(model, result.id + " did not run: " + result.detail);
    }
  }

  const std::optional<Model>& m_requested;
  std::map<std::string, const CaseResult*> m_results;
  std::map<std::string, std::set<std::string>> m_ops_passed;  // By model.
  Coverage m_coverage;
};

}  // namespace

Coverage coverage_of(const std::string& device, const std::vector<CaseResult>& cases,
                     const std::vector<Choice>& selection, const std::optional<Model>& requested) {
  const bool handshake_is_eager = std::ranges::any_of(selection, [](const Choice& choice) {
    return choice.op == "handshake" && choice.engine.empty() && choice.impl.value_or("eager") == "eager";
  });
  Coverer coverer(device, cases, requested);
  for (const Choice& choice : selection) {
    if (choice.device != device) continue;
    const bool needs_handshake = choice.op == "hybrid" || !suite_of(choice.op).has_device_code;
    if (!choice.engine.empty()) {
      coverer.add_engine(choice);
    } else if (choice.impl) {
      coverer.add_own(choice.op, *choice.impl,
                      needs_handshake && handshake_is_eager ? Mode::eager : Mode::replay);
    }
  }
  return coverer.finish(!device.starts_with("cpu:"));
}

}  // namespace fmoe
