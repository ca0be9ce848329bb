// Writes one drawn projection of every format into a folder, for test_formats.py: each array as a file, and
// the weights that we decode from them as doubles. Prints what it wrote, as JSON.

#include <fstream>
#include <iostream>
#include <numeric>

#include "core/json.hpp"
#include "formats/family.hpp"
#include "formats/weights.hpp"

namespace fmoe {
namespace {

template <typename T>
std::string write_array(const std::string& path, std::span<T> values) {
  std::ofstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.write(reinterpret_cast<const char*>(values.data()), static_cast<std::streamsize>(values.size_bytes()));
  return path;
}

Json dump_projection(const std::string& stem, const MatrixShape& shape, bool dense) {
  const std::vector<Buffer> drawn =
      draw_projection(shape, {.seed = 7, .expert = 3, .typical = 0.02F, .dense = dense});
  Json arrays;
  for (size_t i = 0; i < drawn.size(); ++i) {
    const FormatArray& array = shape.format->arrays[i];
    arrays[array.name] = {{"dtype", array.dtype},
                          {"shape", array.shape(shape.rows, shape.depth)},
                          {"file", write_array(stem + "." + array.name, drawn[i].as<char>())}};
  }
  std::span<const Buffer> rest = drawn;
  const Matrix matrix = take_matrix(shape, rest);
  std::vector<double> weights(shape.rows * shape.depth);
  for (int64_t row = 0; row < shape.rows; ++row)
    decode_row(shape, matrix, row, std::span(weights).subspan(row * shape.depth, shape.depth));
  return {{"name", shape.format},
          {"arrays", arrays},
          {"shape", {shape.rows, shape.depth}},
          {"weights", write_array(stem, std::span(weights))}};
}

Json dump_family(const std::string& folder, const FormatFamily& family) {
  Json dumps;
  const auto dump = [&](const MatrixShape& shape, bool dense) {
    dumps.push_back(dump_projection(folder + "/" + family.name + std::to_string(dumps.size()), shape, dense));
  };
  for (const std::string& name : family.examples()) {
    const Format format(name);
    const FormatArray* scales = format->find(ArrayRole::scales);
    const bool has_tall_blocks = scales != nullptr && scales->block.rows > 1;
    const int depth = std::lcm(384, format->size_unit.depth);
    for (const bool dense : {true, false}) dump({format, false, has_tall_blocks ? 256 : 64, depth}, dense);
    if (scales != nullptr && scales->ragged) dump({format, false, 200, 328}, true);
  }
  return dumps;
}

}  // namespace
}  // namespace fmoe

int main(int count, char** arguments) {
  try {
    if (count != 2) throw std::invalid_argument("usage: fmoe-dump-formats FOLDER");
    fmoe::Json families;
    for (const fmoe::FormatFamily& family : fmoe::format_families())
      families[family.name] = fmoe::dump_family(arguments[1], family);
    std::cout << families;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
