#pragma once

#include "spec/report.hpp"

namespace fmoe {

// What `reproduce` learnt about one failure.
struct Reproduction {
  CaseResult reported;
  std::optional<CaseResult> smallest;  // Absent when the failure did not come back.
  std::string full_layer;              // As `list models` prints it. Empty for a kernel.
  std::string smallest_layer;
  std::vector<std::string> edges;          // Such as "right eagerly".
  std::string stage;                       // A sentence about the first stage of a layer that differs.
  std::vector<std::string> earlier_steps;  // What must run first, in the same process.
  bool can_have_script = true;             // What is not called from Python cannot.
  bool has_script = false;                 // repro.py was run, and showed the fault.
  std::string printed;                     // By the last script that was run.
  bool ran_out_of_time = false;
};

}  // namespace fmoe
