#pragma once

#include "reports/document.hpp"

namespace fmoe {

Table not_checked_table(const std::vector<NotChecked>& omissions);

// A few lines for the first screen: each engine and device in full, and the rest by name or by count.
std::vector<std::string> not_checked_in_brief(const std::vector<NotChecked>& omissions);

}  // namespace fmoe
