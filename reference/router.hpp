#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "reference/rounding.hpp"

namespace fmoe::reference {

// Inputs that the router's kind does not take are empty.
struct RouterInputs {
  std::span<const float> logits;
  std::span<const float> bias;
  std::span<const float> expert_scale;
  std::span<const int32_t> token_ids;
  std::span<const int32_t> table;
  int real_tokens = 0;
};

// Nothing when the routing is right; else what differed, and where. Ties may go either way and routes come in
// any order, except where the router's contract fixes both.
// With `wrong`, it also leaves one flag for each route there.
std::optional<std::string> judge_routing(const RouterShape& shape, const RouterInputs& inputs,
                                         std::span<const float> weights, std::span<const int32_t> ids,
                                         const Rounding& rounding = {}, std::vector<bool>* wrong = nullptr);

// A looser statement of the same contract, as data.
struct RightRouting {
  std::vector<int32_t> ids;       // [T, k]: one right choice.
  std::vector<float> weights;     // [T, k, 2]: the least and most for each of those. NaN for any.
  std::vector<uint8_t> eligible;  // [T, E + 1]: in some right choice. The last column is for the id -1.
};

RightRouting right_routing(const RouterShape& shape, const RouterInputs& inputs, const Rounding& rounding);

}  // namespace fmoe::reference
