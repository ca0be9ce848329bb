#include "formats/weights.hpp"

#include <utility>

#include "core/parallel.hpp"

namespace fmoe {
namespace {

std::vector<Buffer> allocate(const MatrixShape& shape, int experts) {
  if (const auto problem = why_unfit(shape.format, shape.rows, shape.depth))
    throw std::invalid_argument(*problem);
  std::vector<Buffer> tensors;
  for (const FormatArray& array : shape.format->arrays)
    tensors.emplace_back(experts * array.bytes(shape.rows, shape.depth));
  return tensors;
}

// Fills one expert's share of each tensor.
void draw_into(const MatrixShape& shape, const WeightDraw& draw, const std::vector<Buffer>& tensors,
               size_t share) {
  std::vector<std::span<uint8_t>> arrays;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const size_t bytes = shape.format->arrays[i].bytes(shape.rows, shape.depth);
    arrays.push_back(tensors[i].as<uint8_t>().subspan(share * bytes, bytes));
  }
  shape.format->draw(shape, draw, arrays);
}

}  // namespace

std::vector<Buffer> draw_projection(const MatrixShape& shape, const WeightDraw& draw) {
  std::vector<Buffer> tensors = allocate(shape, 1);
  draw_into(shape, draw, tensors, 0);
  return tensors;
}

std::vector<Buffer> draw_experts(const MatrixShape& shape, const WeightDraw& draw, int experts, int spread) {
  std::vector<Buffer> tensors = allocate(shape, experts);
  parallel_for(experts, threads_for(tensors[0].size()), [&](size_t expert) {
    WeightDraw own = draw;
    own.expert = static_cast<int64_t>(expert);
    own.octaves = spread * (2 * static_cast<int>(expert) + 1 - experts) / std::max(experts - 1, 1);
    draw_into(shape, own, tensors, expert);
  });
  return tensors;
}

Matrix take_matrix(const MatrixShape& shape, std::span<const Buffer>& tensors) {
  Matrix matrix;
  for (const FormatArray& array : shape.format->arrays)
    set_array(matrix, array.role, std::exchange(tensors, tensors.subspan(1)).front().as<uint8_t>().data());
  return matrix;
}

double row_bias(const MatrixShape& shape, const Matrix& expert, int64_t row) {
  const FormatArray* bias = shape.format->find(ArrayRole::bias);
  return bias == nullptr ? 0 : read_number(bias->code, array_of(expert, ArrayRole::bias), row);
}

}  // namespace fmoe
