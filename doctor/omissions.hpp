#pragma once

// What a check leaves out: the report's `not_checked`.

#include "doctor/setup.hpp"
#include "harness/unrun.hpp"

namespace fmoe {

// "op/impl", or the engine's name when none of it could run.
std::string subject_of(const Unrun& path);

// For the whole host: installed engines that did not run, devices that were not asked for, and what is beyond
// this check's scope.
std::vector<NotChecked> host_omissions(const Request& request, const Setup& setup,
                                       const std::vector<CaseResult>& cases);

// For one device: paths that are absent, cases that were skipped, and models that are not covered.
std::vector<NotChecked> device_omissions(const DeviceReport& device, const std::vector<Outcome>& outcomes,
                                         const std::vector<Unrun>& unrun);

}  // namespace fmoe
