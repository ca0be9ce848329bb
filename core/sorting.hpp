#pragma once

// Stable sorts that share one copy of the algorithm. std::stable_sort compiles some twenty functions at each
// use, which only a hot loop repays.

#include <functional>
#include <utility>
#include <vector>

namespace fmoe {

// The indices below `count`, stably sorted by `precedes`, which is handed `context`.
std::vector<size_t> stable_order(size_t count, const void* context,
                                 bool (*precedes)(const void* context, size_t one, size_t other));

template <typename Item, typename Key>
void sort_by_key(std::vector<Item>& items, const Key& key, bool is_falling) {
  const auto precedes = [&](size_t one, size_t other) {
    if (is_falling) std::swap(one, other);
    return std::invoke(key, items[one]) < std::invoke(key, items[other]);
  };
  using Precedes = decltype(precedes);
  const std::vector<size_t> order =
      stable_order(items.size(), &precedes, [](const void* context, size_t one, size_t other) {
        return (*static_cast<Precedes*>(context))(one, other);
      });
  std::vector<Item> sorted;
  sorted.reserve(items.size());
  for (const size_t index : order) sorted.push_back(std::move(items[index]));
  for (size_t index = 0; index < items.size(); ++index) items[index] = std::move(sorted[index]);
}

// `key` is a function of an item, or a member. Items with equal keys keep their order.
template <typename Item, typename Key>
void sort_rising(std::vector<Item>& items, const Key& key) {
  sort_by_key(items, key, false);
}

template <typename Item, typename Key>
void sort_falling(std::vector<Item>& items, const Key& key) {
  sort_by_key(items, key, true);
}

}  // namespace fmoe
