#pragma once

// Lays lines out at a terminal's width.

#include <string>

namespace fmoe {

struct ScreenSize {
  size_t columns = 0;  // Zero for a pipe or a file, whose lines are never broken.
  size_t rows = 60;
};

// The terminal's, unless COLUMNS or LINES says otherwise.
ScreenSize screen_size(int descriptor);

// Each of these takes one line, which may hold colour codes, and returns rows that end in a newline.

// Breaks at spaces where it can. The rows after the first are indented by `hang`.
std::string wrapped(std::string_view line, size_t columns, size_t hang);
// One row, which ends in dots if it was cut.
std::string clipped(std::string_view line, size_t columns);
// Breaks a shell command so that a shell still reads the same words.
std::string continued(std::string_view command, size_t columns);

}  // namespace fmoe
