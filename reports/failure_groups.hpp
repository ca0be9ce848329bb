#pragma once

#include "spec/report.hpp"

namespace fmoe {

// Failures that are shown as one: a find of a hunt, or else those of one implementation on every device. It
// points into the report.
struct FailureGroup {
  std::vector<const CaseResult*> failures;  // The one to show comes first. It is accepted only if all are.
  std::vector<std::string> devices;
  const Find* find = nullptr;

  const CaseResult& first() const { return *failures.front(); }
  std::string key() const { return first().op + "/" + first().impl; }
  size_t case_count() const;  // A case that fails on several devices counts once.
  // Such as "cuda:0", or "cuda:0 and 7 more".
  std::string on_devices() const;
  // Such as "failed 14 cases", or "crashes in 3 cases, where T is 641 to 1021 (none passed there)".
  std::string summary() const;
  // What a reader must know about repeating the first. Often empty.
  std::string caveat() const;
};

// Those that are accepted, or that no preset reaches, come last.
std::vector<FailureGroup> group_failures(const Report& report);

}  // namespace fmoe
