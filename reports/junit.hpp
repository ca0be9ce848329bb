#pragma once

#include "spec/report.hpp"

namespace fmoe {

// A test for each case, and one more for each cause of a bad exit that no case shows.
std::string render_junit(const Report& report);

}  // namespace fmoe
