#pragma once

// Sums of fp32 values, taken in double.

#include <span>

namespace fmoe::reference {

double total_of(std::span<const float> values);
double inner_product_of(std::span<const float> a, std::span<const float> b);

}  // namespace fmoe::reference
