#pragma once

#include "doctor/request.hpp"
#include "harness/compile.hpp"
#include "selection/select.hpp"

namespace fmoe {

struct CompileReport {
  Judgement judgement;
  Json facts;
  std::vector<Finding> findings;
  std::vector<CompileResult> results;
};

// Builds every kernel for each target with the installed compiler. It needs no GPU.
CompileReport perform_compile(const Request& request);

}  // namespace fmoe
