#pragma once

#include "spec/report.hpp"

namespace fmoe {

// --require OP=IMPL
struct Requirement {
  std::string op;
  std::string impl;
};

// What a report is held to.
struct GateRules {
  std::optional<Report> baseline;
  std::vector<Requirement> requirements;
  std::vector<std::string> best_first;  // "op/impl": a move to a later one is a fall back.
  bool strict = false;
};

// Whether any case passed or failed on it.
bool has_results(const Report& report, const std::string& device);

// Nothing when the rules ask nothing. The changes that fail the gate come first.
std::optional<GateResult> apply_gate(const GateRules& rules, const Report& report);

}  // namespace fmoe
