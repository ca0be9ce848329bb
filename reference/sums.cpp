#include "reference/sums.hpp"

#include "core/wide_loops.hpp"

namespace fmoe::reference {

double total_of(std::span<const float> values) {
  double sum = 0;
  for (const float value : values) sum += value;
  return sum;
}

FMOE_WIDE_LOOPS double inner_product_of(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

}  // namespace fmoe::reference
