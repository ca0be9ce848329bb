#pragma once

#include "reports/document.hpp"

namespace fmoe {

// Colour only on a terminal, and never under NO_COLOR or TERM=dumb.
bool wants_colour(int descriptor);

std::string render_findings(const std::vector<Finding>& findings, bool colour);
// One screen: the verdict, the host, a line for each operation, then findings, failures and the gate.
std::string render_terminal(const Report& report, bool colour);

}  // namespace fmoe
