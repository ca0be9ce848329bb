#include "suites/catalog.hpp"

#include "core/text.hpp"

namespace fmoe {

const std::vector<Suite>& suites() {
  static const std::vector<Suite> all = {align_suite(), router_suite(), experts_bf16_suite()};
  return all;
}

const std::vector<Engine>& engines() {
  static const std::vector<Engine> all = {freetoken_engine()};
  return all;
}

const Suite& suite_of(const std::string& op) {
  const auto found = std::ranges::find(suites(), op, &Suite::op);
  if (found == suites().end()) throw std::invalid_argument("unknown operation " + op);
  return *found;
}

std::vector<Implementation> own_implementations() {
  std::vector<Implementation> implementations;
  for (const Suite& suite : suites()) {
    for (const OwnPath& path : suite.paths) implementations.push_back(path.implementation);
  }
  return implementations;
}

const std::vector<Case>& all_cases() {
  static const std::vector<Case> all = [] {
    std::vector<Case> cases;
    for (const Suite& suite : suites()) {
      for (Case& next : suite.cases()) {
        const auto twin = std::ranges::find_if(cases, [&](const Case& known) {
          return known.op == next.op && known.parameters == next.parameters;
        });
        if (twin == cases.end()) {
          cases.push_back(std::move(next));
          continue;
        }
        // Models that share a shape share its case.
        if (next.models.empty()) throw std::logic_error("duplicate case " + next.parameters);
        for (const std::string& model : next.models) add_once(twin->models, model);
        twin->level = std::min(twin->level, next.level);
        twin->reach = std::min(twin->reach, next.reach);
      }
    }
    return cases;
  }();
  return all;
}

reference::Rounding declared_rounding(const Implementation& implementation) {
  if (implementation.role == Role::plugin) return {.route_factors = true};
  const auto engine = std::ranges::find(engines(), implementation.engine, &Engine::name);
  return engine == engines().end() ? reference::Rounding{} : engine->rounding(implementation);
}

bool is_case_for(const Implementation& implementation, const Case& test) {
  if (implementation.op != test.op) return false;
  if (implementation.role == Role::plugin) return suite_of(test.op).plugin_takes(test.shape);
  const auto engine = std::ranges::find(engines(), implementation.engine, &Engine::name);
  return engine == engines().end() || engine->takes(implementation, test.shape);
}

}  // namespace fmoe
