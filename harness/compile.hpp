#pragma once

#include "spec/report.hpp"

namespace fmoe {

struct CompileResult {
  std::string target;
  Status status = Status::skip;
  std::string compiler;
  std::string detail;
  int programs = 0;  // That compiled.
  double seconds = 0;
};

// Every target that we build and test for.
std::vector<std::string> supported_targets();

// Builds every program in a worker, which a compiler may well kill. `timeout_seconds` is for each program.
CompileResult compile_target(const std::string& target, const std::string& compiler, double timeout_seconds);

}  // namespace fmoe
