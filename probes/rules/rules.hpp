#pragma once

// Matches rules against facts.

#include "probes/rules/rule_file.hpp"
#include "spec/report.hpp"

namespace fmoe {

struct Diagnosis {
  std::vector<Finding> findings;
  Json states = Json::object();   // For each rule: matched, unmatched or short-of-facts.
  Json missing = Json::object();  // For each of the last: the facts that it lacks.
};

Diagnosis apply_rules(const std::vector<Json>& rules, const Json& facts);

// Marks each finding that another explains, and orders them: the worst root cause first, each with its
// consequences.
void fold_consequences(const std::vector<Json>& rules, std::vector<Finding>& findings);

}  // namespace fmoe
