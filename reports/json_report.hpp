#pragma once

#include "spec/report.hpp"

namespace fmoe {

// Indented, but with one case to a line, so that reports can be searched and compared as text.
std::string render_json(const Report& report);

std::string_view report_schema();

}  // namespace fmoe
