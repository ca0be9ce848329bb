#pragma once

// Rounding to the narrow types that formats/codes.hpp decodes.

#include "formats/weights.hpp"

namespace fmoe::reference {

// Both to nearest, ties to even. E4M3 saturates at 448; fp16 overflows to infinity.
double round_to_e4m3(double value);
double round_to_fp16(double value);

}  // namespace fmoe::reference
