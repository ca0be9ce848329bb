#include "suites/harness/coverage.hpp"

#include <set>

#include "core/text.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

void widen_ranges(Json& ranges, const Json& shape) {
  if (ranges.is_null()) ranges = Json::object();
  for (const char* parameter : {"tokens", "top_k", "experts", "block", "hidden", "intermediate"}) {
    if (!shape.contains(parameter)) continue;
    const int value = shape[parameter];
    const auto [low, high] = ranges.value(parameter, std::pair(value, value));
    ranges[parameter] = {std::min(low, value), std::max(high, value)};
  }
}

}  // namespace

Coverage coverage_of(const std::string& device, const std::vector<CaseResult>& cases,
                     const std::vector<Choice>& selection, const std::optional<Model>& requested) {
  std::map<std::string, const CaseResult*> results;
  for (const CaseResult& result : cases) {
    if (result.device == device) results[result.id] = &result;
  }
  const bool replays_cpu_experts = std::ranges::none_of(selection, [](const Choice& choice) {
    return choice.op == "handshake" && choice.engine.empty() && choice.impl.value_or("eager") == "eager";
  });
  Coverage coverage;
  std::map<std::string, std::set<std::string>> ops_passed_by_model;
  const auto note_gap = [&](const Case& test, const CaseResult& result) {
    for (const std::string& model : test.models) {
      // Any other deep case that did not fit takes nothing from what the rest showed.
      const bool needed =
          test.level != Level::deep || (test.with_its_model && requested && requested->name == model);
      if (needed && result.status != Status::pass)
        coverage.gaps.emplace(model, result.id + " did not run: " + result.detail);
    }
  };
  for (const Choice& choice : selection) {
    if (choice.device != device || !choice.engine.empty() || !choice.impl) continue;
    const bool needs_handshake = choice.op == "hybrid" || !suite_of(choice.op).has_device_code;
    const Mode mode = needs_handshake && !replays_cpu_experts ? Mode::eager : Mode::replay;
    for (const Case& test : all_cases(requested)) {
      const auto found = test.op == choice.op ? results.find(test.id(*choice.impl, mode)) : results.end();
      if (found == results.end()) continue;
      const CaseResult& result = *found->second;
      if (result.status == Status::pass) widen_ranges(coverage.ranges[test.op], test.shape);
      for (const std::string& model : test.models) {
        if (result.status == Status::pass) ops_passed_by_model[model].insert(test.op);
      }
      note_gap(test, result);
    }
  }
  // What the user will really run is the engine.
  for (const Choice& choice : selection) {
    if (choice.device != device || choice.engine.empty()) continue;
    for (const Case& test : all_cases(requested)) {
      if (test.op != choice.op || test.models.empty()) continue;
      for (const Implementation& path :
           std::ranges::find(engines(), choice.engine, &Engine::name)->implementations) {
        const auto found =
            results.find(test.id(path.name, choice.arguments.empty() ? Mode::replay : Mode::eager));
        if (path.op == test.op && path.role == Role::entry && found != results.end() &&
            !found->second->failed())
          note_gap(test, *found->second);
      }
    }
  }
  for (const Model& model : presets_and(requested)) {
    std::set<std::string> needed = {"moe_align", "router", "cpu_experts_" + model.format_name()};
    // With no GPU, only the CPU's paths are in scope.
    if (!device.starts_with("cpu:")) needed.insert("experts_" + model.format_name());
    if (std::ranges::includes(ops_passed_by_model[model.name], needed) &&
        !coverage.gaps.contains(model.name)) {
      coverage.models.push_back(model.name);
    }
  }
  return coverage;
}

}  // namespace fmoe
