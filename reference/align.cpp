#include "reference/align.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace fmoe::reference {

namespace {

// The ids that have a bin.
struct Bins {
  int first;
  int count;
};

Bins bins_of(const AlignShape& shape, Dialect dialect) {
  if (dialect == Dialect::sgl_kernel) return {-1, shape.experts + 1};
  return {0, dialect == Dialect::freetoken ? shape.bins() : shape.experts};
}

}  // namespace

Alignment align(const AlignShape& shape, std::span<const int32_t> ids, Dialect dialect) {
  const auto [first, count] = bins_of(shape, dialect);
  std::vector<std::vector<int32_t>> bins(count);
  for (int route = 0; route < shape.routes(); ++route) {
    if (ids[route] >= first && ids[route] < first + count) bins[ids[route] - first].push_back(route);
  }
  Alignment result;
  for (int id = first; id < first + count; ++id) {
    std::vector<int32_t>& bin = bins[id - first];
    while (bin.size() % shape.block != 0) bin.push_back(shape.routes());
    result.sorted_ids.insert(result.sorted_ids.end(), bin.begin(), bin.end());
    result.expert_ids.insert(result.expert_ids.end(), bin.size() / shape.block, id);
  }
  return result;
}

std::optional<std::string> judge_alignment(const AlignShape& shape, const Alignment& expected,
                                           std::span<const int32_t> sorted_ids,
                                           std::span<const int32_t> expert_ids, int32_t num_post_pad,
                                           std::vector<bool>* wrong) {
  const size_t slots = expected.sorted_ids.size();
  if (wrong != nullptr) wrong->assign(slots, false);
  std::optional<std::string> first;
  const auto reject = [&](size_t begin, size_t end, const char* format, auto... values) {
    if (!first) first = fmt::format(fmt::runtime(format), values...);
    for (size_t slot = begin; wrong != nullptr && slot < end; ++slot) (*wrong)[slot] = true;
  };
  if (num_post_pad != std::ssize(expected.sorted_ids))
    reject(std::max(num_post_pad, 0), slots, "num_post_pad is {}, expected {}", num_post_pad, slots);
  for (size_t block = 0; block < expected.expert_ids.size(); ++block) {
    if (expert_ids[block] == expected.expert_ids[block]) continue;
    reject(block * shape.block, (block + 1) * shape.block, "expert_ids[{}] is {}, expected {}", block,
           expert_ids[block], expected.expert_ids[block]);
  }
  const int32_t sentinel = shape.routes();
  constexpr int32_t kNoBin = INT32_MIN;
  std::vector<int32_t> unplaced_in_bin(shape.routes(), kNoBin);
  const auto bin_at = [&](size_t slot) { return expected.expert_ids[slot / shape.block]; };
  for (size_t slot = 0; slot < slots; ++slot) {
    if (expected.sorted_ids[slot] != sentinel) unplaced_in_bin[expected.sorted_ids[slot]] = bin_at(slot);
  }
  // Equal counts and no repeat make each bin the right set.
  for (size_t slot = 0; slot < slots; ++slot) {
    const int32_t got = sorted_ids[slot];
    if (expected.sorted_ids[slot] == sentinel) {
      if (got == sentinel) continue;
      reject(slot, slot + 1, "sorted_ids[{}] is {}, expected the sentinel {} that pads expert {}", slot, got,
             sentinel, bin_at(slot));
    } else if (got < 0 || got >= sentinel || unplaced_in_bin[got] != bin_at(slot)) {
      reject(slot, slot + 1, "sorted_ids[{}] is {}, which is not one of the remaining routes of expert {}",
             slot, got, bin_at(slot));
    } else {
      unplaced_in_bin[got] = kNoBin;
    }
  }
  return first;
}

std::optional<std::string> judge_in_dialect(const AlignShape& shape, std::span<const int32_t> ids,
                                            Dialect dialect, std::span<const int32_t> sorted_ids,
                                            std::span<const int32_t> expert_ids, int32_t num_post_pad,
                                            std::vector<bool>* wrong) {
  // At worst, every bin that can be used has one route more than whole blocks.
  const int used = std::min(shape.routes(), bins_of(shape, dialect).count);
  const int most_blocks = used + (shape.routes() - used) / shape.block;
  if (std::ssize(sorted_ids) < most_blocks * shape.block || std::ssize(expert_ids) < most_blocks) {
    return fmt::format("sorted_ids has room for {} and expert_ids for {}, but some ids need {} and {}",
                       sorted_ids.size(), expert_ids.size(), most_blocks * shape.block, most_blocks);
  }
  const Alignment expected = align(shape, ids, dialect);
  if (auto problem = judge_alignment(shape, expected, sorted_ids, expert_ids, num_post_pad, wrong))
    return problem;
  for (size_t block = expected.expert_ids.size(); dialect == Dialect::vllm && block < expert_ids.size();
       ++block) {
    if (expert_ids[block] != -1)
      return fmt::format("expert_ids[{}] is {}, expected the -1 that marks an unused block", block,
                         expert_ids[block]);
  }
  return std::nullopt;
}

}  // namespace fmoe::reference
