#include "core/sorting.hpp"

#include <algorithm>
#include <numeric>

namespace fmoe {

std::vector<size_t> stable_order(size_t count, const void* context,
                                 bool (*precedes)(const void* context, size_t one, size_t other)) {
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t one, size_t other) { return precedes(context, one, other); });
  return order;
}

}  // namespace fmoe
