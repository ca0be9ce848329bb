#pragma once

#include "doctor/device_cases.hpp"
#include "selection/overrides.hpp"
#include "selection/record.hpp"

namespace fmoe {

// The name of our own kernels in Coverage::engines.
constexpr const char* kOwnKernels = "fmoe";

// Which models the device's passes vouch for: for our kernels, for each serving engine that ran, and for all
// of them at once. A model whose cases did not run this time keeps what `before` earned on the same paths.
Coverage coverage_of(const DeviceRecord& now, const DeviceCases& cases, const Overrides& overrides,
                     const DeviceRecord& before = {});

// Early releases listed models that no pass of the engine stood behind. Takes those out of such a report.
void drop_unearned_models(Report& report);

}  // namespace fmoe
