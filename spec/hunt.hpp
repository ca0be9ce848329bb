#pragma once

// What a hunt may spend, and what it found. docs/hunt.md describes the JSON.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/json_fields.hpp"
#include "core/names.hpp"

namespace fmoe {

// Each worker has all of it, and stops at the first limit that it meets.
struct HuntBudget {
  std::optional<double> seconds;
  std::optional<size_t> cases;
  std::function<bool()> is_interrupted = [] { return false; };
};

// What a new worker needed to show a find again.
enum class Repeats { untried, alone, in_sequence, never };
FMOE_NAMES(Repeats, "untried", "alone", "in_sequence", "never")

// Failures of one implementation that look like one fault.
struct Find {
  std::string op;
  std::string impl;
  std::string symptom;
  std::string where;        // Such as "T is 641 to 1021". Empty when nothing sets the failures apart.
  size_t passed_there = 0;  // Of the listed cases that `where` describes.
  Repeats repeats = Repeats::untried;
  std::vector<std::string> cases;  // Ids, the smallest case first. `repeats` is about that one.
};

struct HuntSummary {
  std::vector<Find> finds;
  size_t unlisted_passes = 0;  // A long hunt only counts its later passes.
  bool recorded = false;       // Its failures stand in the record.
};

FMOE_DECLARE_JSON(Find);
FMOE_DECLARE_JSON(HuntSummary);

}  // namespace fmoe
