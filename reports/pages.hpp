#pragma once

// A report for people who are not at its terminal.

#include "reports/document.hpp"

namespace fmoe {

// What changed in the results, beside what changed in the stack.
Document gate_document(const GateResult& gate);

std::string render_markdown(const Report& report);
std::string render_html(const Report& report);

}  // namespace fmoe
