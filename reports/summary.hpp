#pragma once

// What every format says about a report, worked out once.

#include <ctime>

#include "spec/report.hpp"

namespace fmoe {

// The cases of one implementation on one device. They point into the report.
struct CaseGroup {
  std::string device;
  std::string op;
  std::string impl;
  std::vector<const CaseResult*> cases;
  std::vector<const CaseResult*> failures;
  size_t passed = 0;
  size_t skipped = 0;

  std::string key() const { return op + "/" + impl; }
  Verdict tone() const;
};

// In the order of their first cases.
std::vector<CaseGroup> group_cases(const Report& report);

// "scope: gpu", with whatever else narrows the verdict.
std::string describe_scope(const Report& report);

// "3302 passed, 0 failed, 154 skipped; level standard, 126.6 s"
std::string describe_counts(const Report& report);

// What an engine must be started with: "NAME=value --option".
std::string describe_needs(const Choice& choice);

// "moe_align", or "moe_align (freetoken)" for an engine's choice.
std::string subject_of(const Choice& choice);

Verdict tone_of(Severity severity);

// Made by `probe`, which looks for no device.
bool is_probe(const Report& report);

// From the form of Report::created; zero for anything else.
std::time_t seconds_since_epoch(const std::string& utc);

}  // namespace fmoe
