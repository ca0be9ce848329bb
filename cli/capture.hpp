#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fmoe {

struct Captured {
  std::string out;
  std::string complaint;      // The end of standard error, on one line.
  std::optional<int> status;  // Nothing when it had to be stopped; 128 + N after signal N.
};

// Runs a program on the PATH until it ends, the time is up, or it has printed more than a report may hold. It
// is stopped with SIGTERM first, here and when the calling thread dies, so that it can undo what it started.
Captured run_captured(std::vector<std::string> arguments, double seconds);

}  // namespace fmoe
