#pragma once

// The expert layer's cases that go through the ranges of its sizes and values.

#include "suites/case.hpp"

namespace fmoe {

void add_experts_sweep(const std::string& op, Format format, std::vector<Case>& all);

}  // namespace fmoe
