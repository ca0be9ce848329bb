#include "formats/array.hpp"

#include "core/integers.hpp"

namespace fmoe {
namespace {

struct Extents {
  int64_t rows;
  int64_t depth;
};

int64_t blocks_in(int64_t size, int block) {
  if (block == 1) return size;
  return block == WeightBlock::kWhole ? 1 : ceil_div<int64_t>(size, block);
}

// Before any transposition.
Extents element_extents(const FormatArray& array, int64_t rows, int64_t depth) {
  Extents extents{blocks_in(rows, array.block.rows), blocks_in(depth, array.block.depth) * array.elements};
  (array.packing == CodePacking::along_depth ? extents.depth : extents.rows) /= array.codes_per_element();
  return extents;
}

template <typename AnyMatrix>
auto* byte_array_of(AnyMatrix& matrix, ArrayRole role) {
  if (role == ArrayRole::codes) return &matrix.data;
  if (role == ArrayRole::scales) return &matrix.scales;
  if (role == ArrayRole::zeros) return &matrix.zeros;
  if (role == ArrayRole::groups) return &matrix.groups;
  return role == ArrayRole::global_scale ? &matrix.global_scale : nullptr;
}

bool is_row_term(ArrayRole role) { return role == ArrayRole::bias || role == ArrayRole::row_scale; }

}  // namespace

std::vector<int64_t> FormatArray::shape(int64_t rows, int64_t depth) const {
  const Extents extents = element_extents(*this, rows, depth);
  if (rank == ArrayRank::scalar) return {};
  if (rank == ArrayRank::vector) return {extents.rows * extents.depth};
  if (rank == ArrayRank::runs_of_16) return {extents.rows, extents.depth / 16, 16};
  if (transposed) return {extents.depth, extents.rows};
  return {extents.rows, extents.depth};
}

int64_t FormatArray::bytes(int64_t rows, int64_t depth) const {
  const Extents extents = element_extents(*this, rows, depth);
  return extents.rows * extents.depth * bytes_of(dtype);
}

WeightBlock FormatArray::block_in(int64_t rows, int64_t depth) const {
  return {block.rows == WeightBlock::kWhole ? static_cast<int>(rows) : block.rows,
          block.depth == WeightBlock::kWhole ? static_cast<int>(depth) : block.depth};
}

RowPlaces FormatArray::places(int64_t rows, int64_t depth, int64_t row) const {
  const int64_t height = blocks_in(rows, block.rows);
  const int64_t width = blocks_in(depth, block.depth);
  const int64_t r = blocks_in(row + 1, block.rows) - 1;
  const int together = codes_per_element();
  if (packing == CodePacking::along_depth) {
    if (!transposed) return {r * width, 0, 1};
    return {r * together, std::countr_zero(static_cast<unsigned>(together)), height * together};
  }
  const int64_t within = r % together;
  const int64_t slot = packing == CodePacking::awq ? within / 2 + within % 2 * 4 : within;
  if (transposed) return {r - within + slot, 0, height};
  return {(r - within) * width + slot, 0, together};
}

WeightBlock FormatArray::size_unit() const {
  WeightBlock unit = ragged ? WeightBlock{} : block_in(1, 1);
  (packing == CodePacking::along_depth ? unit.depth : unit.rows) *= codes_per_element();
  return unit;
}

const uint8_t* array_of(const Matrix& matrix, ArrayRole role) {
  if (is_row_term(role)) return reinterpret_cast<const uint8_t*>(matrix.row_terms);
  const auto* array = byte_array_of(matrix, role);
  return array == nullptr ? nullptr : *array;
}

void set_array(Matrix& matrix, ArrayRole role, const uint8_t* array) {
  if (is_row_term(role)) matrix.row_terms = reinterpret_cast<const uint16_t*>(array);
  if (auto* place = byte_array_of(matrix, role)) *place = array;
}

}  // namespace fmoe
