#pragma once

// Drawing and decoding weights of any format.

#include "core/buffer.hpp"
#include "formats/format.hpp"

namespace fmoe {

// The arrays of expert `draw.expert`, in the descriptor's order. In a dense draw the weights' signs are fair
// and independent, and an engine's loader has no cause to change a value. Throws std::invalid_argument when
// the sizes do not fit the format.
std::vector<Buffer> draw_projection(const MatrixShape& shape, const WeightDraw& draw);

// The same for all experts, one after another in each array. Their `octaves` run from -spread to spread.
std::vector<Buffer> draw_experts(const MatrixShape& shape, const WeightDraw& draw, int experts,
                                 int spread = 0);

// Removes one matrix's arrays from the front of `tensors`.
Matrix take_matrix(const MatrixShape& shape, std::span<const Buffer>& tensors);

// The weights of one row of one expert, with every scale applied.
inline void decode_row(const MatrixShape& shape, const Matrix& expert, int64_t row,
                       std::span<double> values) {
  shape.format->decode_row(shape, expert, row, values);
}

// Zero where the format has none.
double row_bias(const MatrixShape& shape, const Matrix& expert, int64_t row);

}  // namespace fmoe
