#pragma once

#include "spec/reproduction.hpp"

namespace fmoe {

// Markdown for the maintainers of what failed. It is not redacted yet.
std::string bug_report(const Report& report, const Reproduction& found);

// The same in a few lines, for whoever ran `reproduce`.
std::string reproduction_summary(const Reproduction& found);

}  // namespace fmoe
