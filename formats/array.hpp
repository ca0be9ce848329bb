#pragma once

// One tensor of a weight format, for one projection of one expert: `rows` outputs and `depth` inputs.

#include <string>
#include <vector>

#include "formats/codes.hpp"
#include "formats/matrix.hpp"

namespace fmoe {

// weight = (code - zero) * scale * global_scale * row_scale, of those that a format has.
enum class ArrayRole {
  codes,
  scales,
  zeros,         // Without them, an unsigned code's zero is the middle of its range.
  groups,        // For each input, the group whose scale and zero it takes.
  global_scale,  // One for the whole projection.
  row_scale,
  bias,
  input_scale,  // What an engine divides the inputs by, when it quantises them with a fixed scale.
  shape,        // The two numbers `rows` and `depth`.
};
FMOE_NAMES(ArrayRole, "codes", "scales", "zeros", "groups", "global_scale", "row_scale", "bias",
           "input_scale", "shape")

// Which neighbours share an element that holds several codes. The first is in the lowest bits.
enum class CodePacking {
  along_depth,
  along_rows,
  awq,  // Along rows, which lie in the order 0, 2, 4, 6, 1, 3, 5, 7.
};

enum class ArrayRank {
  matrix,
  vector,
  scalar,
  runs_of_16,  // A matrix whose rows are cut into runs of 16 elements: three dimensions.
};

// The weights that one number stands for.
struct WeightBlock {
  static constexpr int kWhole = 0;
  int rows = 1;
  int depth = 1;

  bool operator==(const WeightBlock&) const = default;
};
constexpr WeightBlock kEachRow = {1, WeightBlock::kWhole};
constexpr WeightBlock kEachInput = {WeightBlock::kWhole, 1};
constexpr WeightBlock kWholeProjection = {WeightBlock::kWhole, WeightBlock::kWhole};

// Where the numbers of one row of weights are in an array, counted in codes.
struct RowPlaces {
  int64_t first;
  int run_bits;    // 2^run_bits successive numbers lie side by side,
  int64_t stride;  // and the next run starts this far on.

  int64_t operator[](int64_t i) const {
    return first + (i >> run_bits) * stride + (i & ((int64_t{1} << run_bits) - 1));
  }
};

struct FormatArray {
  ArrayRole role;
  std::string name;  // The end of the tensor's name in a checkpoint.
  DType dtype;
  NumberCode code = code_of(dtype);
  WeightBlock block = {};
  CodePacking packing = CodePacking::along_depth;
  bool transposed = false;  // The depth is the outer dimension.
  ArrayRank rank = ArrayRank::matrix;
  int elements = 1;      // For each block, where that is more than one.
  bool ragged = false;   // The last block of each dimension may be partly empty.
  bool inverse = false;  // It holds the reciprocals of what its role says.
  bool powers_of_two = code == NumberCode::e8m0;

  std::vector<int64_t> shape(int64_t rows, int64_t depth) const;
  int64_t bytes(int64_t rows, int64_t depth) const;
  int codes_per_element() const { return 8 * bytes_of(dtype) / code_bits(code); }
  // The block at those sizes, with kWhole resolved.
  WeightBlock block_in(int64_t rows, int64_t depth) const;
  // Indexed by the block along the depth.
  RowPlaces places(int64_t rows, int64_t depth, int64_t row) const;
  // What `rows` and `depth` must be multiples of.
  WeightBlock size_unit() const;
};

// Null for an array that the weights' values do not depend on.
const uint8_t* array_of(const Matrix& matrix, ArrayRole role);
void set_array(Matrix& matrix, ArrayRole role, const uint8_t* array);

}  // namespace fmoe
