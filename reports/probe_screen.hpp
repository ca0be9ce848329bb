#pragma once

#include "spec/report.hpp"

namespace fmoe {

// The findings, root causes first, and then the facts that people ask about.
std::string render_probe(const Report& report, bool colour);

}  // namespace fmoe
