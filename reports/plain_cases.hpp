#pragma once

#include "spec/report.hpp"

namespace fmoe {

// A report's text with its passed and skipped cases taken out. They are nearly all of it, and the general
// parser would take five times as long over them.
struct SiftedReport {
  std::string rest;                          // Has `0` in the place of each.
  std::map<size_t, CaseResult> plain_cases;  // By index.
};

// Nothing unless the text is shallow, valid JSON in UTF-8.
std::optional<SiftedReport> sift_plain_cases(std::string_view text);

}  // namespace fmoe
