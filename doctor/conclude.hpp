#pragma once

#include "harness/unrun.hpp"
#include "selection/overrides.hpp"
#include "selection/record.hpp"
#include "spec/model.hpp"

namespace fmoe {

// What a check learnt besides its report's devices, cases and findings.
struct Evidence {
  std::vector<Implementation> implementations;
  std::vector<Unrun> unrun;
  std::vector<NotChecked> omissions;  // For the whole host.
  std::optional<Model> model;
  std::vector<std::string> named_cases;
  Overrides overrides;
  bool stopped_at_failures = false;
};

// What is to be saved.
struct Conclusion {
  std::vector<DeviceRecord> devices;
  std::vector<Implementation> implementations;
  std::vector<Finding> host_findings;  // They count against a device that this check left alone, too.
};

// Joins this check's results to what `earlier` knows of the same stack, and fills in the report's verdicts,
// selection, coverage and omissions.
Conclusion conclude(Report& report, const Evidence& evidence, const Record& earlier);

}  // namespace fmoe
