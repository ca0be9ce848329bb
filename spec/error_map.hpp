#pragma once

#include <string>
#include <vector>

namespace fmoe {

// Where an output is wrong, shrunk to a picture that fits in a report.
struct ErrorMap {
  std::string tensor;
  std::string row_name;  // What one row is, such as "token".
  std::string column_name;
  size_t rows = 0;  // Of the tensor, and not of the picture.
  size_t columns = 0;
  // One string for each row of cells: '.' where all values are right, else the wrong ninths, rounded up.
  std::vector<std::string> cells;
};

// Fills in the rows and cells of `map` from one flag for each value. Has no cells when no flag is set.
ErrorMap draw_errors(ErrorMap map, const std::vector<bool>& wrong);

}  // namespace fmoe
