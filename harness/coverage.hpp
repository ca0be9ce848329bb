#pragma once

#include "spec/model.hpp"
#include "spec/report.hpp"

namespace fmoe {

// What passed for the implementations selected on that device, among the presets and `requested`.
Coverage coverage_of(const std::string& device, const std::vector<CaseResult>& cases,
                     const std::vector<Choice>& selection, const std::optional<Model>& requested);

}  // namespace fmoe
