#pragma once

#include "reports/document.hpp"
#include "reports/screen.hpp"

namespace fmoe {

// Colour only on a terminal, and never under NO_COLOR or TERM=dumb.
bool wants_colour(int descriptor);

std::string render_findings(const std::vector<Finding>& findings, bool colour);
// The verdict, the host, a line for each operation, then findings, failures and the gate. A report with
// failures is abridged until it fits the screen, and says what it left out.
std::string render_terminal(const Report& report, bool colour, ScreenSize size = {});

}  // namespace fmoe
