#pragma once

#include <stdexcept>

namespace fmoe {

// Bad usage or input, or an output that cannot be written: one line, exit 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace fmoe
