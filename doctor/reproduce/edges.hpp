#pragma once

#include "spec/report.hpp"

namespace fmoe {

// Whether two results show one fault, as far as can be told: wrong values in both, or the same error.
bool fails_alike(const CaseResult& one, const CaseResult& other);

// One of these is among what a script prints when it meets that fault.
std::vector<std::string> signs_of(const CaseResult& failure);

// The numbers of tokens at which the report has that case fail, ascending.
std::vector<int> reported_failing_sizes(const Report& report, const CaseResult& failure);

// What the report has of the same case on other implementations, such as "right on triton".
std::vector<std::string> edges_among_implementations(const Report& report, const CaseResult& failure);

}  // namespace fmoe
