#pragma once

// Faults that engines are known to have, from each engine's known_faults.json. They explain a failure that
// was measured, and never decide a verdict.

#include "spec/report.hpp"

namespace fmoe {

struct KnownFault {
  std::string id;
  std::string engine;
  std::vector<std::string> releases;  // In which it was seen.
  std::vector<std::string> cases;     // Globs over case ids.
  std::vector<std::string> except;
  std::string detail;         // A glob over what a crash said. Without it, the fault gives wrong values.
  std::string kernel;         // A glob over the `kernel` of the served layer that failed.
  bool intermittent = false;  // It explains only a failure that came and went.
  std::string symptom;
  std::string way_round;
  std::string upstream;

  bool explains(const CaseResult& failure, const std::vector<Served>& served = {}) const;
  std::string description() const;
};

const std::vector<KnownFault>& known_faults();

// Adds a note for each known fault that a failure of the report looks like.
void note_known_faults(Report& report);

}  // namespace fmoe
