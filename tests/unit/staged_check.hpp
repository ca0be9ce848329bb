#pragma once

#include <gtest/gtest.h>

#include "core/text.hpp"
#include "doctor/recorder.hpp"
#include "harness/plan.hpp"
#include "scratch.hpp"
#include "selection/saved.hpp"

namespace fmoe {

// A check whose results are given, and that is concluded and saved as a real one is.
struct StagedCheck {
  std::vector<std::string> visible = {"GPU-0"};  // UUIDs, by index.
  std::vector<int> chosen = {0};
  std::vector<int> busy;
  std::vector<CaseResult> cases;
  std::vector<Finding> findings;
  Footprint footprint;
  Evidence evidence{.implementations = builtin_implementations()};

  // Returns nothing when `meanwhile`, which is called where the cases would run, says that the check died.
  std::optional<Report> run(const std::function<bool()>& meanwhile = [] { return true; }) const {
    Setup setup{.host = probe_host({}), .backend = "cuda"};
    Report report{.backend = "cuda", .findings = findings, .cases = cases};
    for (int index = 0; index < std::ssize(visible); ++index) {
      const Target target{{.id = "cuda:" + std::to_string(index),
                           .uuid = visible[index],
                           .evidence = "hardware",
                           .not_run = contains(busy, index) ? "it is busy" : ""}};
      setup.discovery.targets.push_back(target);
      if (!contains(chosen, index)) continue;
      setup.targets.push_back(target);
      report.devices.push_back(target.report);
    }
    Recorder recorder({.python = "none"}, setup, current_fingerprint(setup.host));
    if (!meanwhile()) return std::nullopt;
    recorder.finish(report, evidence, footprint);
    return report;
  }
};

// Has a state folder of its own, and leaves the variables as it found them.
class WithRecords : public testing::Test {
 protected:
  void SetUp() override { setenv("FMOE_STATE_DIR", m_state.root.c_str(), 1); }
  void TearDown() override {
    for (const auto& [name, value] : process_variables()) unsetenv(name.c_str());
    for (const auto& [name, value] : m_variables) setenv(name.c_str(), value.c_str(), 1);
  }

  static Saved status(const std::vector<int>& devices = {},
                      const std::optional<Model>& model = std::nullopt) {
    return load_saved({"cuda", "none", nullptr}, {devices, model, builtin_implementations()});
  }

  Scratch m_state;

 private:
  Variables m_variables = process_variables();
};

}  // namespace fmoe
