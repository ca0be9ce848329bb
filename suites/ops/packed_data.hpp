#pragma once

// Packed weights are drawn as codes and scales, never by quantising floats, so every code occurs.

#include "suites/case.hpp"

namespace fmoe {

struct PackedDraw {
  MatrixShape shape;
  int experts;
  bool dense;      // Otherwise each row has one weight, which leaves that one code in plain view.
  float typical;   // The size of a weight.
  int parts;       // Of an expert's rows, each with its own NVFP4 global scale.
  int spread = 0;  // Experts' E8M0 scales are shifted apart, by up to this many octaves each way.
};

// The arrays that the format has, in the order of Matrix.
Tensors draw_packed(const PackedDraw& draw, uint64_t seed);

// Their names start with `name`, and their shapes are FreeToken's.
std::vector<TensorSpec> matrix_specs(const std::string& name, const MatrixShape& shape, int experts,
                                     bool pinned);

// Removes one matrix's arrays from the front of `tensors`.
Matrix take_matrix(const MatrixShape& shape, std::span<const Buffer>& tensors);

}  // namespace fmoe
