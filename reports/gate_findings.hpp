#pragma once

#include "spec/report.hpp"

namespace fmoe {

// The findings that came, went or were reworded. One is known only if the baseline has the same fault in the
// same thing; a version, a folder or a device's index may differ, as they do between hosts.
std::vector<Change> compare_findings(const std::vector<Finding>& baseline, const std::vector<Finding>& now);

}  // namespace fmoe
