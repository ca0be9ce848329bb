#include "spec/error_map.hpp"

#include <algorithm>

namespace fmoe {

ErrorMap draw_errors(ErrorMap map, const std::vector<bool>& wrong) {
  if (std::find(wrong.begin(), wrong.end(), true) == wrong.end()) return map;
  map.rows = wrong.size() / map.columns;
  const size_t height = std::min<size_t>(map.rows, 16);
  const size_t width = std::min<size_t>(map.columns, 64);
  struct Cell {
    size_t values = 0;
    size_t wrong = 0;
  };
  std::vector<Cell> cells(height * width);
  for (size_t i = 0; i < map.rows * map.columns; ++i) {
    Cell& cell = cells[i / map.columns * height / map.rows * width + i % map.columns * width / map.columns];
    ++cell.values;
    cell.wrong += wrong[i] ? 1 : 0;
  }
  map.cells.assign(height, "");
  for (size_t i = 0; i < cells.size(); ++i)
    map.cells[i / width] += ".123456789"[(9 * cells[i].wrong + cells[i].values - 1) / cells[i].values];
  return map;
}

}  // namespace fmoe
