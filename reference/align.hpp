#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "reference/rounding.hpp"

namespace fmoe::reference {

// One right answer, without the undefined tails: each bin is in ascending order.
struct Alignment {
  std::vector<int32_t> sorted_ids;
  std::vector<int32_t> expert_ids;
};

Alignment align(const AlignShape& shape, std::span<const int32_t> ids, Dialect dialect = Dialect::freetoken);

// Nothing when the output is right, in any order within each bin; else what differed, and where.
// With `wrong`, it also leaves one flag for each expected slot there.
std::optional<std::string> judge_alignment(const AlignShape& shape, const Alignment& expected,
                                           std::span<const int32_t> sorted_ids,
                                           std::span<const int32_t> expert_ids, int32_t num_post_pad,
                                           std::vector<bool>* wrong = nullptr);

// The same for an engine that sizes its own arrays: they must have room for any ids, and the dialect's tail.
std::optional<std::string> judge_in_dialect(const AlignShape& shape, std::span<const int32_t> ids,
                                            Dialect dialect, std::span<const int32_t> sorted_ids,
                                            std::span<const int32_t> expert_ids, int32_t num_post_pad,
                                            std::vector<bool>* wrong = nullptr);

}  // namespace fmoe::reference
