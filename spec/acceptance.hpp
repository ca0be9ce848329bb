#pragma once

// The entries of --accept FILE. docs/ci.md describes the file.

#include <string>
#include <vector>

namespace fmoe {

struct Acceptance {
  std::string match;  // A glob over case and finding ids.
  std::string reason;
  std::string until;  // The last day on which it holds, as YYYY-MM-DD.
};

// Throws UsageError, naming the entry.
std::vector<Acceptance> read_acceptances(const std::string& path);

}  // namespace fmoe
