#pragma once

#include "selection/record.hpp"
#include "selection/select.hpp"

namespace fmoe {

// Adds one device to the report, with its selection and omissions, and returns what it means for the host.
// `check`, `status`, `env`, `run` and libfmoe all judge by this.
Judgement judge_device(const DeviceRecord& known, const Overrides& overrides,
                       const std::optional<Model>& model, Report& report);

// The name to give `decide`: the model's, if the device's failures have been weighed against it.
std::string weighed_model(const DeviceReport& device, const std::optional<Model>& model);

// Adds each that is not there yet.
void add_new_findings(std::vector<Finding>& findings, const std::vector<Finding>& more);

}  // namespace fmoe
