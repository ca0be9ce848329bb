#pragma once

#include "spec/report.hpp"

namespace fmoe {

// Opens any report of schema 1, even one with only the required fields. Throws UsageError with the cause.
Report parse_report(std::string_view text, const std::string& source);
Report read_report(const std::string& path);

}  // namespace fmoe
