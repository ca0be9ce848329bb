#pragma once

#include "core/files.hpp"
#include "doctor/request.hpp"
#include "spec/reproduction.hpp"

namespace fmoe {

// With the imports and the script's own run, the whole then takes under two minutes on the engines tried.
constexpr double kUsualShrinkingSeconds = 60;

// Runs the failure again, shrinks it for up to `seconds`, and leaves in the empty `folder` a repro.py that
// was seen to show it, or nothing. `request` is that of the check that met it. Throws UsageError.
Reproduction perform_reproduce(const Request& request, const Report& report, const CaseResult& failure,
                               const fs::path& folder, double seconds);

}  // namespace fmoe
