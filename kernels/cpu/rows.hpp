#pragma once

// Weight rows times one input, for each instruction set. Units built for AVX include nothing else of ours: an
// inline function compiled there could be the copy that the linker keeps for everyone.

#include <cstdint>

#include "formats/matrix.hpp"
#include "kernels/device/faults.cuh"

namespace fmoe {

// Packed rows are taken in chunks of this many columns, and each vector lane gets eight of them.
constexpr int64_t kChunk = 128;

// One input vector, after any quantisation. Beside `values` it has the forms that its format's kernels read,
// which can be read to the end of the last chunk.
struct RowInput {
  const float* values;
  const uint16_t* halves;  // bf16: the same values.
  // DS-FP4 and NVFP4: a chunk's columns 0, 8, ..., and then 1, 9, ...
  const float* by_nibble;
  const int8_t* codes;     // Q4_0: the first halves of a chunk's blocks, and then the second ones.
  const float* scales;     // Each lane's block scale,
  const int32_t* offsets;  // and -8 times the sum of its codes.
};

enum class RowFormat { bf16, mxfp4, ds_fp4, q4_0, nvfp4, fp8_block };

// A MatrixShape, as plain numbers.
struct RowShape {
  RowFormat format;
  bool fnuz;
  int64_t rows;
  int64_t depth;
};

struct RowJob {
  RowShape shape;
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
void multiply_rows_avx512_bf16(const RowJob& job);
void multiply_rows_avx512_vnni(const RowJob& job);

// What a vector kernel leaves of a row: the sum from column `from` on.
float row_tail(const RowJob& job, int64_t row, int64_t from);

float float_from_fp16(uint16_t bits);
const float* e2m1_values();
const float* e4m3_values(bool fnuz);

}  // namespace fmoe
