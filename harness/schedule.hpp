#pragma once

// Shares a check's jobs out over workers, and says which of those run side by side.

#include "core/environment.hpp"
#include "harness/plan.hpp"

namespace fmoe {

// Phases that run one after another. Tracks run side by side.
using Track = std::vector<Phase>;

// How many workers share the cases of each engine that compiles, which it does on one core in each.
size_t compiling_workers(const Target& target, size_t cores, size_t host_bytes, size_t engine_count);

// The lanes take their devices' processes from `warm`, if it is given.
std::vector<Track> plan_run(const std::vector<Target>& targets, const RunOptions& options,
                            size_t cores = usable_cores(),
                            size_t host_bytes = available_host_memory().value_or(SIZE_MAX),
                            WarmProcesses* warm = nullptr);

}  // namespace fmoe
