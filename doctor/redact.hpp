#pragma once

#include "spec/report.hpp"

namespace fmoe {

// Removes host and user names and GPU serials.
void redact(Report& report);
// The same for a text about that report.
std::string redacted(const std::string& text, const Report& report);

}  // namespace fmoe
