#pragma once

// How the arithmetic that each implementation declared departs from the plain contract.

#include "reports/document.hpp"

namespace fmoe {

Table liberties_table(const Report& report);

// "vllm: dialect=vllm, rounded_gate", for each engine and for the plug-ins.
std::vector<std::string> liberties_in_brief(const Report& report);

}  // namespace fmoe
