#pragma once

#include "spec/report.hpp"

namespace fmoe {

// Groups the failures by implementation, by how they fail, and by the shapes at which they do. Devices are
// pooled.
std::vector<Find> group_by_cause(const std::vector<CaseResult>& cases);

}  // namespace fmoe
