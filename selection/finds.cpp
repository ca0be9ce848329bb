#include "selection/finds.hpp"

#include <cmath>
#include <regex>
#include <set>

#include "core/text.hpp"
#include "selection/trigger.hpp"

namespace fmoe {
namespace {

// The judges have many words for one fault, so only what a worker says tells symptoms apart.
std::string symptom_of(const CaseResult& failure) {
  if (failure.status == Status::timeout) return "hangs";
  if (failure.status == Status::crash) return "crashes";
  const std::string start = failure.detail.substr(0, 200);
  if (matches_any(
          {"*wrote *outside*", "*wrote before the*", "*wrote past the*", "*the input * does not hold*"},
          start))
    return "writes where it must not";
  static const std::regex error(R"(\b(\w*(Error|Exception)):|returned (error -?\d+))");
  std::smatch named;
  if (failure.has_wrong_values() || !std::regex_search(start, named, error)) return "gives wrong values";
  return named[1].matched ? "raises " + named[1].str() : "returns " + named[3].str();
}

// The logarithm of the product of its numbers, which is as good as any order for finding a small case.
double size_of_case(const std::string& id) {
  double size = 0;
  for (const std::string& pair : split(id.substr(id.rfind('/') + 1), ','))
    size += std::log1p(std::max(std::strtod(pair.c_str() + pair.find('=') + 1, nullptr), 0.0));
  return size;
}

Find find_of(const std::string& symptom, const Trigger& trigger) {
  std::set<std::pair<double, std::string>> by_size;
  for (const CaseResult* failure : trigger.failures) by_size.emplace(size_of_case(failure->id), failure->id);
  const CaseResult& any = *trigger.failures.front();
  Find find{any.op, any.impl, symptom, trigger.where, trigger.passed_there};
  for (const auto& [size, id] : by_size) find.cases.push_back(id);
  return find;
}

}  // namespace

std::vector<Find> group_by_cause(const std::vector<CaseResult>& cases) {
  using Results = std::vector<const CaseResult*>;
  std::map<std::string, std::map<std::string, Results>> failures;
  std::map<std::string, Results> passes;
  std::set<std::string> failing_devices;
  for (const CaseResult& result : cases) {
    if (!result.failed()) continue;
    failures[result.op + "/" + result.impl][symptom_of(result)].push_back(&result);
    failing_devices.insert(result.device);
  }
  for (const CaseResult& result : cases) {
    // A healthy device passes the very cases that a faulty one fails.
    if (result.status == Status::pass && failing_devices.contains(result.device))
      passes[result.op + "/" + result.impl].push_back(&result);
  }
  std::vector<Find> finds;
  for (const auto& [key, by_symptom] : failures) {
    for (const auto& [symptom, alike] : by_symptom) {
      for (const Trigger& trigger : find_triggers(alike, passes[key]))
        finds.push_back(find_of(symptom, trigger));
    }
  }
  return finds;
}

}  // namespace fmoe
