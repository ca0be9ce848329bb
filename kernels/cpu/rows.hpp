#pragma once

// Weight rows times one input, for each instruction set. Units built for AVX include nothing else of ours: an
// inline function compiled there could be the copy that the linker keeps for everyone.

#include <cstdint>

#include "core/formats.hpp"
#include "kernels/device/faults.cuh"

namespace fmoe {

// One input vector, after any quantisation. Beside `values` it has the forms that its format's kernels read.
struct RowInput {
  const float* values;
  const uint16_t* halves;  // bf16: the same values.
  const float* evens;      // DS-FP4 and NVFP4: the values that meet the low nibbles,
  const float* odds;       // and the high ones.
  const int8_t* codes;     // Q4_0,
  const float* scales;     // with their block's scale for each four,
  const int32_t* offsets;  // and -8 times the sum of those.
};

struct RowJob {
  MatrixShape shape;
  Matrix matrix;  // Of one expert.
  int64_t first;  // For MXFP4, a multiple of 32.
  int64_t end;
  RowInput input;
  float* sums;  // Indexed by row. Biases and global scales are left to the caller.
  KernelFault fault;
};

using RowKernel = void (*)(const RowJob&);

void multiply_rows_scalar(const RowJob& job);
void multiply_rows_avx2(const RowJob& job);
void multiply_rows_avx512(const RowJob& job);
void multiply_bf16_rows_avx512_bf16(const RowJob& job);
void multiply_q4_rows_avx512_vnni(const RowJob& job);

// What a vector kernel leaves of a row: the sum from column `from` on.
float row_tail(const RowJob& job, int64_t row, int64_t from);

float float_from_fp16(uint16_t bits);
const float* e2m1_values();
const float* e8m0_values();
const float* e4m3_values(bool fnuz);

}  // namespace fmoe
