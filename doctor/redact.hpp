#pragma once

#include "spec/report.hpp"

namespace fmoe {

// Removes host and user names and GPU serials.
void redact(Report& report);

}  // namespace fmoe
