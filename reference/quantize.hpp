#pragma once

#include <vector>

#include "reference/interval.hpp"
#include "reference/rounding.hpp"

namespace fmoe::reference {

// What the weights meet in place of `values`. A value on a rounding boundary may take either code.
// Q8_1 subtracts the weights' offset of 8 from a sum of the unquantised values. What that leaves over is
// appended, one value for each block, to be multiplied by 8 times the block's weight scale.
std::vector<Interval> quantize(Quantizer quantizer, std::vector<Interval> values);

}  // namespace fmoe::reference
