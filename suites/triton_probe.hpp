#pragma once

#include <optional>
#include <string>

namespace fmoe {

struct TritonProbe {
  std::optional<bool> folds;
  std::string error;  // Why there is no answer.
};

// Compiles a comparison on a histogram for `target`, such as gfx1101 or sm_90, with that interpreter's
// Triton.
TritonProbe probe_histogram_fold(const std::string& interpreter, const std::string& target,
                                 double timeout_seconds);

}  // namespace fmoe
