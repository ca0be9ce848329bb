#pragma once

#include <gtest/gtest.h>

#include "core/text.hpp"
#include "harness/harness.hpp"
#include "selection/outcomes.hpp"
#include "selection/select.hpp"

namespace fmoe {

// Runs the quick level on stand-in packages, and decides as `check` would.
class EngineFixture : public testing::Test {
 protected:
  void SetUp() override {
    unsetenv("PYTHONPATH");
    setenv("PYTHONDONTWRITEBYTECODE", "1", 1);
  }

  void run(const char* folder, const std::vector<std::string>& engines, const char* behaviours,
           const std::string& only, const std::string& also = "") {
    setenv("PYTHONPATH", folder, 1);
    setenv("STAND_IN", behaviours, 1);
    const RunOptions options{
        .level = Level::quick, .only = {only, also}, .python = TEST_PYTHON, .engines = engines};
    results = run_cases({target}, options);
    const std::vector<Implementation>& known = results.implementations;
    decision = decide(target.report, tally(target.report.id, known, results.cases),
                      read_overrides(process_variables(), known));
  }

  std::string first_failure() const {
    const auto found = std::ranges::find_if(results.cases, &CaseResult::failed);
    return found == results.cases.end() ? "" : found->id + ": " + found->detail;
  }

  Target target = discover_targets({.backend = "cpu"}, false).targets.at(0);
  RunResults results;
  Decision decision;
};

}  // namespace fmoe
