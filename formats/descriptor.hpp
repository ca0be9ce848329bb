#pragma once

// All that is known about one weight format. formats/families/ has the descriptors.

#include <optional>
#include <span>

#include "formats/array.hpp"

namespace fmoe {

struct MatrixShape;

// The parameters of a format, which its name spells after the name of its family.
struct FormatOptions {
  int group = WeightBlock::kWhole;  // Inputs that share a scale.
  int block_rows = 1;               // Rows that share it.
  bool asymmetric = false;
  bool act_order = false;  // The members of a group are not neighbours.
  bool static_input = false;
  bool weight_only = false;  // It lacks the input scale that its family usually has.

  WeightBlock block() const { return {block_rows, group}; }
};

// How to draw one projection of one expert. Weights are drawn as codes and scales, never by quantising
// floats, so that every code occurs.
struct WeightDraw {
  uint64_t seed = 0;  // The same for every expert. Different projections need seeds that are far apart.
  int64_t expert = 0;
  float typical = 1;  // The root mean square of the weights, to within a factor of two.
  // Loaders merge the per-tensor scales of gate and up. One value here for both gives them equal scales.
  std::optional<uint64_t> tensor_scale_seed;
  float largest_input = 8;  // What an input scale leaves unclipped.
  bool dense = true;        // Otherwise each row has one weight, which leaves that one code in plain view.
  int parts = 1;            // Of the rows, each with a row scale of its own: two for a fused gate and up.
  int octaves = 0;          // Scales that are powers of two, and biases, are shifted by this many.
};

// The memory of each array, in the descriptor's order.
using ArrayBytes = std::span<const std::span<uint8_t>>;

// These two follow the arrays' roles, which is enough for any format of scaled codes.
void draw_by_roles(const MatrixShape& shape, const WeightDraw& draw, ArrayBytes arrays);
void decode_by_roles(const MatrixShape& shape, const Matrix& expert, int64_t row, std::span<double> values);

struct FormatDescriptor {
  std::vector<FormatArray> arrays;  // The codes first.
  int zero_offset = 0;              // Added to each stored zero.
  bool zeros_vary = false;          // Otherwise each is the middle of the range.
  WeightBlock size_unit = {};       // Rows and depth are multiples of it. Each array's own unit is folded in.
  // The one of FreeToken's layouts, which our kernels read, that can hold the same weights.
  std::string same_values_as;
  decltype(&draw_by_roles) draw = draw_by_roles;
  decltype(&decode_by_roles) decode_row = decode_by_roles;

  // Filled in from the family.
  std::string name;
  std::string description;
  FormatOptions options;

  const FormatArray& codes() const { return arrays.front(); }
  const FormatArray* find(ArrayRole role) const;
  bool has(ArrayRole role) const { return find(role) != nullptr; }
};

}  // namespace fmoe
