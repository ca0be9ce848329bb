#pragma once

// GGUF's Q4_0 keeps each scale among its codes, so it has its own ways to draw and decode.

#include "formats/format.hpp"

namespace fmoe {

void draw_q4_0(const MatrixShape& shape, const WeightDraw& draw, ArrayBytes arrays);
void decode_q4_0(const MatrixShape& shape, const Matrix& expert, int64_t row, std::span<double> values);
double q4_block_scale(const MatrixShape& shape, const Matrix& expert, int64_t row, int64_t block);

}  // namespace fmoe
