#pragma once

// What a hunt does to the record. Its failures stand as a check's do. Its passes vouch for nothing, and only
// refute a failure of the very same trial.

#include "doctor/recorder.hpp"

namespace fmoe {

// `results` are the hunt's own, with no standing failure among them, and `report` is concluded. The record is
// left alone when there is nothing to add or refute.
void record_hunt(const std::vector<CaseResult>& results, const Conclusion& conclusion,
                 const Footprint& watched, Recorder& recorder, Report& report);

}  // namespace fmoe
