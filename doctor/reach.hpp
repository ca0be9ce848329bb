#pragma once

// Which models can meet a failure of an engine.

#include "doctor/device_cases.hpp"

namespace fmoe {

// Fills in `out_of_reach_of` and `reached_by_presets` for the device's failures.
//
// A failure is out of a model's reach only when its case differs from the model in something that the model
// fixes and that makes an engine run other code, and the engine passed cases that the model does reach. Sizes
// never rule a failure out. This alone makes nothing safe: the model must still be covered by its own cases.
void mark_reach(const DeviceCases& cases, const std::vector<Implementation>& implementations);

}  // namespace fmoe
