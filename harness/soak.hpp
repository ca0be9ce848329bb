#pragma once

#include "harness/targets.hpp"

namespace fmoe {

struct SoakPlan {
  double seconds;
  std::string handshake;
  std::string hybrid;
};

// One resource of the worker, measured with nothing built.
struct Growth {
  std::string name;
  int64_t first;  // After the warm-up.
  int64_t last;
  bool grew;
};

struct SoakResult {
  int64_t rebuilds = 0;
  int64_t calls = 0;
  int64_t handshakes = 0;
  double seconds = 0;
  std::optional<CaseResult> stopped_by;  // The first case that did not pass.
  std::vector<Growth> growth;
};

// Builds, replays and destroys executors and graphs in one worker, judging every result.
SoakResult soak(const Target& target, const SoakPlan& plan, const RunOptions& options);

// Whether the whole last quarter of the samples lies more than `slack` above the whole second quarter. Caches
// that fill during the first, and a passing spike, are no growth.
bool has_grown(std::span<const int64_t> samples, int64_t slack);

}  // namespace fmoe
