#include "suites/catalog.hpp"

#include <mutex>

#include "core/text.hpp"
#include "kernels/formats.hpp"
#include "suites/arithmetic.hpp"
#include "suites/path_terms.hpp"

namespace fmoe {
namespace {

constexpr std::string_view kExpertsPrefix = "experts_";

std::vector<const Suite*> suites_in_use() {
  std::vector<const Suite*> used;
  for (const Suite& suite : suites()) used.push_back(&suite);
  for (const Engine& engine : engines()) {
    for (const Implementation& path : engine.implementations) add_once(used, &suite_of(path.op));
  }
  return used;
}

std::vector<Case> cases_of(const std::vector<const Suite*>& used, const std::vector<Model>& models) {
  std::vector<Case> cases;
  std::map<std::pair<std::string, std::string>, size_t> known;
  for (const Suite* suite : used) {
    for (Case& next : suite->cases(models)) {
      const auto [entry, is_new] = known.emplace(std::pair(next.op, next.parameters), cases.size());
      if (is_new) {
        cases.push_back(std::move(next));
        continue;
      }
      // Models that share a shape share its case.
      Case& twin = cases[entry->second];
      if (next.models.empty() && twin.models.empty())
        throw std::logic_error("duplicate case " + next.parameters);
      for (const std::string& model : next.models) add_once(twin.models, model);
      twin.level = std::min(twin.level, next.level);
      twin.reach = std::min(twin.reach, next.reach);
      if (next.audience == Audience::all) twin.audience = Audience::all;
      twin.with_its_model = twin.with_its_model || next.with_its_model;
    }
  }
  return cases;
}

const PathTerms& terms_of(const Implementation& path) {
  return engine_named(path.engine).terms.at(path.key());
}

}  // namespace

const std::vector<Suite>& suites() {
  static const std::vector<Suite> all = [] {
    std::vector<Suite> list = {handshake_suite(), align_suite(), router_suite()};
    for (const auto suite : {experts_suite, cpu_experts_suite})
      std::ranges::transform(own_formats(), std::back_inserter(list), suite);
    list.push_back(hybrid_suite());
    list.push_back(lora_suite());
    return list;
  }();
  return all;
}

const Suite* find_suite(const std::string& op) {
  const auto listed = std::ranges::find(suites(), op, &Suite::op);
  if (listed != suites().end()) return &*listed;
  const auto format =
      op.starts_with(kExpertsPrefix) ? find_format(op.substr(kExpertsPrefix.size())) : std::nullopt;
  if (!format || op.substr(kExpertsPrefix.size()) != name_of(*format)) return nullptr;
  static std::mutex mutex;
  static std::map<std::string, Suite> without_kernels;
  const std::lock_guard lock(mutex);
  if (!without_kernels.contains(op)) without_kernels.emplace(op, experts_suite(*format));
  return &without_kernels.at(op);
}

const Suite& suite_of(const std::string& op) {
  if (const Suite* suite = find_suite(op)) return *suite;
  std::string hint = "which is none of ";
  for (const Suite& suite : suites()) hint += suite.op + ", ";
  hint += "experts_<format> (see: list formats)";
  if (op.starts_with(kExpertsPrefix)) {
    if (const auto format = find_format(op.substr(kExpertsPrefix.size())))
      hint = "which is spelt experts_" + name_of(*format);
  }
  throw std::invalid_argument("unknown operation '" + op + "', " + hint);
}

std::vector<Implementation> own_implementations() {
  std::vector<Implementation> implementations;
  for (const Suite& suite : suites()) {
    for (const OwnPath& path : suite.paths) implementations.push_back(path.implementation);
  }
  return implementations;
}

const OwnPath& own_path_of(const std::string& op, const std::string& name) {
  for (const OwnPath& path : suite_of(op).paths) {
    if (path.implementation.name == name) return path;
  }
  throw std::invalid_argument("unknown implementation " + name);
}

const std::vector<Case>& all_cases(const std::optional<Model>& model) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::vector<const Suite*>>, std::vector<Case>> known;
  const std::vector<const Suite*> used = suites_in_use();
  const std::lock_guard lock(mutex);
  std::vector<Case>& cases = known[{model ? model->name : "", used}];
  if (cases.empty()) cases = cases_of(used, presets_and(model));
  return cases;
}

reference::Rounding declared_rounding(const Implementation& implementation, const Json& shape) {
  if (implementation.role == Role::plugin) return {.route_factors = true};
  if (!implementation.engine.empty()) return with_declared({}, terms_of(implementation).arithmetic);
  const OwnPath& path = own_path_of(implementation.op, implementation.name);
  return path.rounding ? path.rounding(shape) : reference::Rounding{};
}

bool is_case_for(const Implementation& implementation, const Case& test) {
  if (implementation.op != test.op) return false;
  if (implementation.role == Role::plugin) return suite_of(test.op).plugin_takes(test.shape);
  return implementation.engine.empty() || meets_conditions(test.shape, terms_of(implementation).takes);
}

}  // namespace fmoe
