#pragma once

#include "selection/overrides.hpp"
#include "spec/model.hpp"

namespace fmoe {

// A verdict with its first cause. Safe until something worse is found.
struct Judgement {
  Verdict verdict = Verdict::safe;
  std::string reason;
  std::string also_unverified;  // The first gap in the evidence, which a failure may outrank.

  void note_gap(const std::string& why) {
    if (also_unverified.empty()) also_unverified = why;
  }
  void worsen(Verdict other, const std::string& why) {
    if (other == Verdict::unverified) note_gap(why);
    if (other <= verdict) return;
    verdict = other;
    reason = why;
  }
  void worsen(const Judgement& other) {
    note_gap(other.also_unverified);
    worsen(other.verdict, other.reason);
  }
  void give_to(Report& report) const {
    report.verdict = verdict;
    report.reason = reason;
    report.also_unverified = verdict == Verdict::unverified ? "" : also_unverified;
  }
};

struct Decision {
  Judgement judgement;
  std::vector<Choice> choices;
  std::vector<Choice> fatal;  // Those of them that make the verdict unsafe.
};

// Chooses for each operation that has outcomes: ours, then each engine's. Only what ran and passed is chosen.
// An engine's failure that `model` cannot reach, or with none named that no preset can, only degrades it.
Decision decide(const DeviceReport& device, const std::vector<Outcome>& outcomes, const Overrides& overrides,
                const std::string& model = "");

// Whether it passed, and so did whatever it calls.
bool has_passed(const Outcome& outcome, const std::vector<Outcome>& all);

// An error finding makes a host unsafe, unless it is already unverified.
void weigh_findings(Judgement& judgement, const std::vector<Finding>& findings);

// The handshake that the other operations are checked with. Nothing when none ran and none is forced.
std::optional<std::string> handshake_for(const std::vector<Outcome>& outcomes, const Overrides& overrides);

}  // namespace fmoe
