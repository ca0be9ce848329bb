#pragma once

#include <span>

#include "formats/format.hpp"

namespace fmoe::reference {

double decode_e2m1(unsigned code);
double decode_e8m0(unsigned code);
double decode_e4m3(unsigned code, bool fnuz);
double decode_fp16(unsigned bits);

// Both to nearest, ties to even. E4M3 saturates at 448; fp16 overflows to infinity.
double round_to_e4m3(double value);
double round_to_fp16(double value);

// The weights of one row of one expert, with every scale applied.
void decode_row(const MatrixShape& shape, const Matrix& expert, int64_t row, std::span<double> values);

double q4_block_scale(const MatrixShape& shape, const Matrix& expert, int64_t row, int64_t block);

}  // namespace fmoe::reference
