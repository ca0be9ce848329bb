#pragma once

// What is done to a layer's tokens once they are drawn: a long batch repeats a pool of them, and some cases
// give them values that servers really produce.

#include "core/random.hpp"
#include "suites/case.hpp"

namespace fmoe {

enum class RowValues {
  usual,
  signed_weights,  // Router weights of either sign, up to 2^17 times the usual size.
  nonfinite,       // NaN and Inf in some rows, as the padding of a captured batch holds.
};
FMOE_NAMES(RowValues, "usual", "signed", "nonfinite")

// For each token of the batch, the one in the pool that it repeats. All of the pool occurs.
std::vector<int> draw_pool_order(int tokens, int pool, Random& random);

// A new tensor, with the pool's rows in that order.
Buffer repeat_rows(const Buffer& pool, size_t row_bytes, std::span<const int> order);

// The factors are powers of two, so exact data stays exact.
void sign_and_enlarge(std::span<float> weights, int top_k, Random& random);

// About a quarter of the tokens. The first input set always has the last token, and the second the first.
std::vector<int> draw_nonfinite_tokens(int tokens, size_t set, Random& random);

// Fills the row with NaN of either sign, or puts a NaN or infinities among its values.
void make_nonfinite(std::span<float> row, Random& random);
void make_nonfinite(std::span<uint16_t> bf16_row, Random& random);

}  // namespace fmoe
