#pragma once

#include "harness/merger.hpp"

namespace fmoe {

// What a device's shared processes met, and its separate workers then did not.
struct Unexplained {
  std::vector<Merger::Entry> failures;  // They count like any other.
  std::optional<Unrun> doubt;           // Any of the cases that ran then may have been the cause.
};

// A fault may strike once and never again, so a shared process's failure is dropped only if one among the
// `separate` results explains it. `first` is the result that ended the sharing.
Unexplained unexplained(const std::vector<Merger::Entry>& shared_failures, const CaseResult& first,
                        std::vector<CaseResult> separate, bool is_wedged);

}  // namespace fmoe
